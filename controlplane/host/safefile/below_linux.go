package safefile

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func openBelow(root, name string) (*os.File, error) {
	dir, err := os.Open(root)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	for range 10 {
		var fd int
		fd, err = unix.Openat2(int(dir.Fd()), name, &unix.OpenHow{Flags: uint64(readFlags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_IN_ROOT})
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		}
		if err != unix.EAGAIN { //nolint:errorlint // a bare errno, which says that a rename or a mount got in the way
			break
		}
	}
	return nil, &fs.PathError{Op: "open", Path: name, Err: err}
}
