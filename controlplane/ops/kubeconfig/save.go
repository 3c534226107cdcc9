package kubeconfig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/host/clock"
	"github.com/apivip/apivip/controlplane/host/safefile"
)

const lockTimeout = 10 * time.Second

// A hook is called before each step that touches the disk. Tests fail steps with it.
type hook func(step string) error

type step struct {
	name string
	do   func() error
}

func (before hook) run(f *file, steps ...step) error {
	for _, s := range steps {
		var err error
		if before != nil {
			err = before(s.name)
		}
		if err == nil {
			err = s.do()
		}
		if err != nil {
			return fmt.Errorf("%s: %s: %w", f.Path, s.name, err)
		}
	}
	return nil
}

func save(ctx context.Context, files []*file, before hook) (done []Result, err error) {
	unlock, err := lock(ctx, files)
	if err != nil {
		return nil, errors.Join(err, errUntouched)
	}
	defer unlock()
	defer func() {
		for _, f := range files {
			safefile.Discard(f.target)
		}
	}()

	for _, f := range files {
		if f.Changed {
			if err := errors.Join(ctx.Err(), before.run(f, step{"write the new text", f.prepare})); err != nil {
				return nil, errors.Join(err, errUntouched)
			}
		}
	}
	for _, f := range files {
		steps := []step{{"read it again", f.unchanged}, {"replace it", func() error { return safefile.Commit(f.target) }}}
		if !f.Changed { // the run that changed it may have ended before it could sync
			steps = []step{{"sync its directory", func() error { return safefile.SyncDir(filepath.Dir(f.target)) }}}
		}
		if err := before.run(f, steps...); err != nil {
			return done, errors.Join(err, errors.New("no file is half written; run this again to finish"))
		}
		done = append(done, f.Result)
	}
	return done, nil
}

func (f *file) prepare() error {
	if info, err := os.Stat(f.target); err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1 {
		f.Warnings = append(f.Warnings, "its other hard links keep the old text; run this on them too")
	}
	return safefile.Prepare(f.target, bytes.NewReader(f.content))
}

func (f *file) unchanged() error {
	now, err := safefile.Read(f.target)
	if err == nil && !bytes.Equal(now, f.old) && !bytes.Equal(now, f.content) {
		return errors.New("another program has changed it meanwhile")
	}
	return err
}

// lock keeps other runs away from the drafts. It locks directories, because a
// lock file would outlast a crash, and in one order.
func lock(ctx context.Context, files []*file) (unlock func(), err error) {
	var (
		names []string
		dirs  []*os.File
	)
	for _, f := range files {
		names = append(names, filepath.Dir(f.target))
	}
	slices.Sort(names)
	unlock = func() {
		for _, dir := range dirs {
			dir.Close()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for _, name := range slices.Compact(names) {
		dir, err := os.Open(name)
		if err != nil {
			unlock()
			return nil, err
		}
		dirs = append(dirs, dir)
		// Any other error is a file system without locks, which is no reason to stop.
		for errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			if !clock.Sleep(ctx, 20*time.Millisecond) {
				unlock()
				return nil, fmt.Errorf("another program holds a lock on %s; run this again when it has finished", name)
			}
		}
	}
	return unlock, nil
}
