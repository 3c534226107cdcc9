package safefile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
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
