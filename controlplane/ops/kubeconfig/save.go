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

func noHook(string) error { return nil }

func (before hook) run(f *file, step string, do func() error) error {
	err := before(step)
	if err == nil {
		err = do()
	}
	if err != nil {
		return fmt.Errorf("%s: %s: %w", f.Path, step, err)
	}
	return nil
}

func save(ctx context.Context, files []*file, before hook) (done []Result, err error) {
	var dirs []string
	for _, f := range files {
		dirs = append(dirs, filepath.Dir(f.target))
	}
	slices.Sort(dirs) // so that all runs take their locks in one order
	for _, name := range slices.Compact(dirs) {
		dir, err := lock(ctx, name)
		if err != nil {
			return nil, errors.Join(err, errUntouched)
		}
		defer dir.Close()
	}
	defer func() {
		for _, f := range files {
			safefile.Discard(f.target)
		}
	}()

	for _, f := range files {
		if f.Changed {
			if err := errors.Join(ctx.Err(), before.run(f, "write the new text", f.prepare)); err != nil {
				return nil, errors.Join(err, errUntouched)
			}
		}
	}
	for _, f := range files {
		if err := f.commit(before); err != nil {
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

func (f *file) commit(before hook) error {
	if !f.Changed { // the run that changed it may have ended before it could sync
		return before.run(f, "sync its directory", func() error { return safefile.SyncDir(filepath.Dir(f.target)) })
	}
	if err := before.run(f, "read it again", f.unchanged); err != nil {
		return err
	}
	return before.run(f, "replace it", func() error { return safefile.Commit(f.target) })
}

func (f *file) unchanged() error {
	now, err := safefile.Read(f.target)
	if err == nil && !bytes.Equal(now, f.old) && !bytes.Equal(now, f.content) {
		return errors.New("another program has changed it meanwhile")
	}
	return err
}

// lock keeps other runs away from the drafts in a directory, until the result is closed.
// It locks the directory itself, because a lock file would outlast a crash.
func lock(ctx context.Context, name string) (*os.File, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	// Any other error is a file system without locks, which is no reason to stop.
	for errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		if !clock.Sleep(ctx, 20*time.Millisecond) {
			dir.Close()
			return nil, fmt.Errorf("another program holds a lock on %s; run this again when it has finished", name)
		}
	}
	return dir, nil
}
