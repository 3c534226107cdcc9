// Package safefile reads files within a size limit, and replaces them atomically.
package safefile

import (
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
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

// OpenIn opens a file of the host whose root is seen at root, and follows links
// as that host would. Otherwise an absolute link would lead into the caller's pod.
func OpenIn(root, name string) (*os.File, error) {
	const flags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC
	if root == "/" {
		return os.OpenFile(name, flags, 0)
	}
	dir, err := os.Open(root)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	for range 10 {
		var fd int
		fd, err = unix.Openat2(int(dir.Fd()), name, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_IN_ROOT})
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		}
		if err != unix.EAGAIN { //nolint:errorlint // a bare errno, which says that a rename or a mount got in the way
			break
		}
	}
	return nil, &fs.PathError{Op: "open", Path: name, Err: err}
}

// ReadIn is Read for a file that OpenIn finds.
func ReadIn(root, name string) ([]byte, error) { return readAndClose(OpenIn(root, name)) }

// StatIn describes a file that OpenIn finds.
func StatIn(root, name string) (fs.FileInfo, error) {
	f, err := OpenIn(root, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Stat()
}
