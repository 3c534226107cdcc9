// Package realpeer finds out where a socket's packets go. getpeername cannot
// tell: under apivip it answers with the VIP.
package realpeer

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Of returns the peer of a TCP or UDP socket in the caller's network namespace.
// An IPv4-mapped address comes back as IPv4.
func Of(socket syscall.Conn) (peer netip.AddrPort, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return peer, err
	}
	closed := raw.Control(func(fd uintptr) { peer, err = lookUp(int(fd)) })
	return peer, errors.Join(closed, err)
}

func lookUp(fd int) (netip.AddrPort, error) {
	var stat unix.Stat_t
	family, familyErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, kindErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if err := errors.Join(familyErr, kindErr, unix.Fstat(fd, &stat)); err != nil {
		return netip.AddrPort{}, err
	}
	list := netlink.SocketDiagTCP
	if kind == unix.SOCK_DGRAM {
		list = netlink.SocketDiagUDP
	}
	// A listing may skip a socket while others come and go.
	for range 3 {
		sockets, err := list(uint8(family))
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return netip.AddrPort{}, fmt.Errorf("list sockets: %w", err)
		}
		for _, socket := range sockets {
			if uint64(socket.INode) == stat.Ino {
				addr, _ := netip.AddrFromSlice(socket.ID.Destination)
				return netip.AddrPortFrom(addr.Unmap(), socket.ID.DestinationPort), nil
			}
		}
	}
	return netip.AddrPort{}, errors.New("the kernel no longer lists the socket")
}
