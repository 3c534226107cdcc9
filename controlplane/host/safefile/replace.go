package safefile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Replace writes a file so that a reader, a crash or a full disk finds either
// all of the old content or all of the new. Only one process may replace a
// given file at a time.
func Replace(path string, content io.Reader, mode fs.FileMode) error {
	if err := writeDraft(path, content, mode, func(*os.File) error { return nil }); err != nil {
		return err
	}
	return Commit(path)
}

// Prepare is the first half of Replace, for an existing file that is someone
// else's: the draft gets its owner, mode and extended attributes. Commit or
// Discard follows.
func Prepare(path string, content io.Reader) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return writeDraft(path, content, 0o600, func(draft *os.File) error {
		owner := info.Sys().(*syscall.Stat_t)
		if err := draft.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
			return fmt.Errorf("keep its owner: %w", err)
		}
		if err := copyAttributes(path, draft); err != nil {
			return fmt.Errorf("keep its extended attributes: %w", err)
		}
		return draft.Chmod(info.Mode())
	})
}

func writeDraft(path string, content io.Reader, mode fs.FileMode, finish func(*os.File) error) error {
	Discard(path) // one left by a crash would keep its own mode
	draft, err := os.OpenFile(Draft(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if _, err = io.Copy(draft, content); err == nil {
		err = finish(draft)
	}
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		Discard(path)
	}
	return err
}

// Commit puts a file's draft in its place.
func Commit(path string) error {
	if err := os.Rename(Draft(path), path); err != nil {
		Discard(path)
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Discard deletes a file's draft, if it has one.
func Discard(path string) {
	_ = os.Remove(Draft(path)) // if it stays, writing the next one fails and says so
}

// Draft returns the name under which a file is written before it is whole. It is
// fixed, so that crashes leave one stray file and not a heap, and says whose it
// is, as it may be in a user's directory.
func Draft(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".apivip-draft")
}

// SyncDir makes a directory's entries outlast a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
