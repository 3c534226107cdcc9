package reset

import (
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

// refresh brings a socket's state and counts up to date, and reports whether it is still live.
func (i *inspector) refresh(s *socket) bool {
	question := newRequest(nl.SOCK_DIAG_BY_FAMILY, 0, diagRequest{
		Family: s.Family, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (diagInfo - 1), ID: s.ID,
	})
	i.mu.Lock()
	defer i.mu.Unlock()
	// The kernel has answered by the time that the write returns.
	if _, err := unix.Write(i.fd, question.Serialize()); err != nil {
		return false
	}
	size, err := unix.Read(i.fd, i.answer[:])
	if err != nil || size < unix.NLMSG_HDRLEN || nl.NativeEndian().Uint16(i.answer[4:]) != nl.SOCK_DIAG_BY_FAMILY {
		return false
	}
	now := parseSocket(i.answer[unix.NLMSG_HDRLEN:size])
	if liveStates&(1<<now.State) == 0 {
		return false
	}
	s.State, s.info = now.State, now.info
	return true
}
