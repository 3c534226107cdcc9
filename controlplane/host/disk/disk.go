// Package disk reads small files within a limit, and replaces them in one step.
package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// MaxSize is the size of the largest file that Read accepts.
const MaxSize = 1 << 20

// Read returns a file's content. It stops as soon as that passes MaxSize.
func Read(path string) ([]byte, error) { return readAndClose(os.Open(path)) }

func readAndClose(f *os.File, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(content) > MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB; is it the right file?", f.Name())
	}
	return content, nil
}

// Replace writes a file so that a reader, a crash or a full disk finds either
// all of the old content or all of the new. Only one process may replace a
// given file at a time.
func Replace(path string, content io.Reader, mode fs.FileMode) error {
	// One fixed name, so that crashes leave one stray file and not a heap.
	draft := Draft(path)
	_ = os.Remove(draft) // a stray one would keep its own mode; if it stays, the next call tells
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft) // the first error is the one to tell
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes a directory's entries outlast a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Draft returns the name under which Replace writes a file before it is whole.
func Draft(path string) string { return path + ".draft" }

// Missing reports whether a path is known to name nothing, not even a broken link.
func Missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
