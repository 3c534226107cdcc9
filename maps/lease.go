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
// is LEASE_LASTS in bpf/maps.h.
const Lease = 10 * time.Second

// SetLease tells the programs which network namespace is the node's own, and
// for how long from now an agent keeps the lists of backends.
func (m *Maps) SetLease(own Namespace, lasts time.Duration) error {
	if errClockOffset != nil {
		return errClockOffset
	}
	lease := bpf.ApivipLease{NodeNetns: uint64(own), Expires: uint64(kernelTime() + lasts)}
	return wrap("renew the agent's lease", m.raw.ApivipLease.Put(only, lease))
}

// Kept reports whether an agent's lease is running.
func (m *Maps) Kept() (bool, error) {
	var lease bpf.ApivipLease
	err := m.raw.ApivipLease.Lookup(only, &lease)
	return kernelTime() < time.Duration(lease.Expires), err
}
