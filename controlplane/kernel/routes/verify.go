package routes

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/model"
)

// ErrNothingToTry says that no VIP is steered.
var ErrNothingToTry = errors.New("no VIP has a backend yet")

// Verify dials each VIP that has a backend, as any client would, and fails
// unless the hook translated every dial. Loaded and attached is not enough: the
// cgroup may be the wrong one, or another program may get there first.
func (t *Table) Verify() error {
	routes, err := Routes(t.maps)
	if err != nil {
		return err
	}
	kept, err := t.maps.Kept()
	if err != nil {
		return err
	}
	tried := 0
	for _, route := range routes {
		if len(route.Node) == 0 || route.DaemonsOnly || route.Works && !kept { // these dials are meant to pass through
			continue
		}
		err := t.verify(route)
		if errors.Is(err, unix.EAFNOSUPPORT) {
			continue // nobody on this node can dial it
		}
		if err != nil {
			return err
		}
		tried++
	}
	if tried == 0 {
		return ErrNothingToTry
	}
	return nil
}

func (t *Table) verify(route model.Route) error {
	family, address := sockaddr(route.VIP)
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open a socket to try %s: %w", route.VIP, err)
	}
	defer unix.Close(fd)

	// The hook has run by the time connect returns. Whether the backend
	// answers is the probes' business.
	_ = unix.Connect(fd, address)
	_, translated, err := t.maps.Tag(fd)
	if err == nil && !translated {
		err = fmt.Errorf("a dial to %s was not steered: the agent is outside the cgroup that the hooks are on, "+
			"or another program on the connect hook rewrote the address first", route.VIP)
	}
	return err
}

func sockaddr(a netip.AddrPort) (family int, address unix.Sockaddr) {
	if a.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}
