package reset

import (
	"errors"
	"fmt"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// An inspector looks at single sockets, in the namespace that it was opened in. A
// dump would walk the whole of the kernel's table each time.
type inspector struct {
	mu     sync.Mutex // guards the rest, from a question to its answer
	fd     int
	answer [2048]byte
}

func openInspector() (*inspector, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open a sock_diag socket: %w", err)
	}
	return &inspector{fd: fd}, nil
}

func (i *inspector) close() { unix.Close(i.fd) }

var errGone = errors.New("the socket has closed")

// refresh brings a socket's state and counts up to date.
func (i *inspector) refresh(s *socket) error {
	question := newRequest(nl.SOCK_DIAG_BY_FAMILY, 0, diagRequest{
		Family: s.Family, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (diagInfo - 1), ID: s.ID,
	})
	i.mu.Lock()
	defer i.mu.Unlock()
	// The kernel has answered by the time that the write returns.
	if _, err := unix.Write(i.fd, question.Serialize()); err != nil {
		return err
	}
	size, err := unix.Read(i.fd, i.answer[:])
	if err != nil {
		return err
	}
	kind, body := nl.NativeEndian().Uint16(i.answer[4:]), i.answer[unix.NLMSG_HDRLEN:max(size, unix.NLMSG_HDRLEN+4)]
	if kind == unix.NLMSG_ERROR {
		if errno := unix.Errno(-int32(nl.NativeEndian().Uint32(body))); errno != unix.ENOENT && errno != unix.ESTALE {
			return errno
		}
		return errGone
	}
	now := parseSocket(body)
	if liveStates&(1<<now.State) == 0 {
		return errGone
	}
	s.State, s.info = now.State, now.info
	return nil
}
