package safefile

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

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
