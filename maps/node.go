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

// SetNode tells the programs which network namespace is the node's own, and
// for how long from now they are to steer the dials of all others.
func (m *Maps) SetNode(own Namespace, steerPodsFor time.Duration) error {
	now, err := kernelTime()
	if err != nil {
		return err
	}
	node := bpf.ApivipNode{
		NetnsCookie: uint64(own),
		PodsUntil:   uint64(now + steerPodsFor),
	}
	if err := m.raw.ApivipNode.Put(only, node); err != nil {
		return fmt.Errorf("set the node's namespace: %w", err)
	}
	return nil
}

// LeavePods lets the dials of pods and guests pass through from now on.
func (m *Maps) LeavePods() error {
	var node bpf.ApivipNode
	err := m.raw.ApivipNode.Lookup(only, &node)
	if node.PodsUntil = 0; err == nil {
		err = m.raw.ApivipNode.Put(only, node)
	}
	return err
}
