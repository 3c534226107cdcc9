package kubeconfig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/host/disk"
)

const lockPatience = 10 * time.Second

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

// draft has one fixed name, so that the next run clears away what a crash left.
func (f *file) draft() string {
	return filepath.Join(filepath.Dir(f.target), "."+filepath.Base(f.target)+".apivip-draft")
}

func save(ctx context.Context, files []*file, before hook) (done []Result, err error) {
	unlock, err := lock(ctx, files)
	if err != nil {
		return nil, errors.Join(err, errUntouched)
	}
	defer unlock()
	removeDrafts := func() {
		for _, f := range files {
			_ = os.Remove(f.draft()) // if one stays, writing the next tells
		}
	}
	removeDrafts()
	defer removeDrafts()

	for _, f := range files {
		if f.Changed {
			if err := errors.Join(ctx.Err(), f.writeDraft(before)); err != nil {
				return nil, errors.Join(err, errUntouched)
			}
		}
	}
	for _, f := range files {
		var steps []step
		if f.Changed {
			steps = []step{{"read it again", f.unchanged}, {"replace it", func() error { return os.Rename(f.draft(), f.target) }}}
		}
		// Also for a file that is as it should be: the run that made it so may have ended here.
		steps = append(steps, step{"sync its directory", func() error { return disk.SyncDir(filepath.Dir(f.target)) }})
		if err := before.run(f, steps...); err != nil {
			return done, errors.Join(err, errors.New("each file is whole; run this again to finish"))
		}
		done = append(done, f.Result)
	}
	return done, nil
}

func (f *file) writeDraft(before hook) error {
	var (
		info  fs.FileInfo
		draft *os.File
	)
	defer func() { draft.Close() }() // it has been synced, or is of no use
	return before.run(f,
		step{"look at it", func() (err error) {
			if info, err = os.Stat(f.target); err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1 {
				f.Warnings = append(f.Warnings, "its other hard links keep the old text")
			}
			return err
		}},
		step{"make a file beside it", func() (err error) {
			draft, err = os.OpenFile(f.draft(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			return err
		}},
		step{"write the new text", func() error {
			_, err := draft.Write(f.content)
			return err
		}},
		step{"keep its owner", func() error {
			stat := info.Sys().(*syscall.Stat_t)
			return draft.Chown(int(stat.Uid), int(stat.Gid))
		}},
		step{"keep its extended attributes", func() error { return copyAttributes(f.target, draft) }},
		step{"keep its mode", func() error { return draft.Chmod(info.Mode()) }},
		step{"sync the new text", func() error { return draft.Sync() }},
	)
}

func (f *file) unchanged() error {
	now, err := disk.Read(f.target)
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
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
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
			select {
			case <-ctx.Done():
				unlock()
				return nil, fmt.Errorf("another program holds a lock on %s", name)
			case <-time.After(20 * time.Millisecond):
			}
		}
	}
	return unlock, nil
}
