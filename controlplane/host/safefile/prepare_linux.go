package safefile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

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
