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
	if err := writeDraft(Draft(path), content, mode, func(*os.File) error { return nil }); err != nil {
		return err
	}
	return commit(Draft(path), path)
}

// Draft returns the name under which Replace writes a file before it is whole.
// It is fixed, so that crashes leave one stray file and not a heap.
func Draft(path string) string { return path + ".draft" }

// Prepare is the first half of Replace, for an existing file that is someone
// else's: the draft gets its owner, mode and extended attributes. Commit or
// Discard follows. A link is refused, as the directory's owner could point it
// at any file.
func Prepare(path string, content io.Reader) error {
	original, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer original.Close()
	info, err := original.Stat()
	if err != nil {
		return err
	}
	return writeDraft(prepared(path), content, 0o600, func(draft *os.File) error {
		owner := info.Sys().(*syscall.Stat_t)
		if err := draft.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
			return fmt.Errorf("keep its owner: %w", err)
		}
		if err := copyAttributes(original, draft); err != nil {
			return fmt.Errorf("keep its extended attributes: %w", err)
		}
		return draft.Chmod(info.Mode())
	})
}

// Commit puts what Prepare wrote in the file's place.
func Commit(path string) error { return commit(prepared(path), path) }

// Discard deletes what Prepare wrote, if anything.
func Discard(path string) { discard(prepared(path)) }

// prepared returns the name of Prepare's draft. The name mentions apivip, because the draft may be in a user's directory.
func prepared(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".apivip-draft")
}

func writeDraft(name string, content io.Reader, mode fs.FileMode, finish func(*os.File) error) error {
	discard(name) // a draft left by a crash would keep its own mode
	draft, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(draft, content)
	if err == nil {
		err = finish(draft)
	}
	err = errors.Join(err, draft.Sync(), draft.Close())
	if err != nil {
		discard(name)
	}
	return err
}

func commit(draft, path string) error {
	if err := os.Rename(draft, path); err != nil {
		discard(draft)
		return err
	}
	return SyncDir(filepath.Dir(path))
}

func discard(draft string) {
	_ = os.Remove(draft) // if it stays, writing the next one fails and says so
}

// SyncDir makes a directory's entries outlast a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
