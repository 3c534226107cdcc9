package maps

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
)

// Namespace identifies a network namespace: it is the kernel's cookie.
type Namespace uint64

// CurrentNamespace returns the network namespace of the calling thread.
func CurrentNamespace() (Namespace, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open a socket: %w", err)
	}
	defer unix.Close(fd)
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return 0, fmt.Errorf("read SO_NETNS_COOKIE: %w", err)
	}
	return Namespace(cookie), nil
}

// Lease is how long the programs count on an agent after its last renewal. It
// is LEASE in bpf/maps.h.
const Lease = 10 * time.Second

// SetNode tells the programs which network namespace is the node's own, and
// for how long from now an agent keeps the lists of backends.
func (m *Maps) SetNode(own Namespace, lease time.Duration) error {
	now, err := kernelTime()
	if err != nil {
		return err
	}
	node := bpf.ApivipNode{
		NetnsCookie: uint64(own),
		PodsUntil:   uint64(now + lease),
	}
	if err := m.raw.ApivipNode.Put(only, node); err != nil {
		return fmt.Errorf("set the node's namespace: %w", err)
	}
	return nil
}

// Kept reports whether an agent's lease is running.
func (m *Maps) Kept() (bool, error) {
	var node bpf.ApivipNode
	now, err := kernelTime()
	if err == nil {
		err = m.raw.ApivipNode.Lookup(only, &node)
	}
	return now < time.Duration(node.PodsUntil), err
}
