package doctor

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/disk"
)

// host is where the node's file system is seen: /, or /proc/1/root from a pod.
type host string

// open follows links as the host would. kubelet's certificate is behind an
// absolute one, which from a pod would lead into the pod.
func (h host) open(name string) (*os.File, error) {
	const flags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC
	if h == "/" {
		return os.OpenFile(name, flags, 0)
	}
	root, err := os.Open(string(h))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for range 10 {
		var fd int
		if fd, err = unix.Openat2(int(root.Fd()), name, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_IN_ROOT}); err == nil {
			return os.NewFile(uintptr(fd), name), nil
		}
		if err != unix.EAGAIN { //nolint:errorlint // a bare errno, which says that a rename or a mount got in the way
			break
		}
	}
	return nil, &fs.PathError{Op: "open", Path: name, Err: err}
}

func (h host) read(name string) ([]byte, error) {
	f, err := h.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, disk.MaxSize+1))
	if len(content) > disk.MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB; is it the right file?", name)
	}
	return content, err
}

// locate returns the path to one of apivip's directories. The agent's pod has
// them mounted; any other pod finds them among the host's files.
func (h host) locate(dir string) string {
	if _, err := os.Stat(dir); err != nil {
		if _, err := os.Stat(filepath.Join(string(h), dir)); err == nil {
			return filepath.Join(string(h), dir)
		}
	}
	return dir
}
