// Package local answers questions about this machine's own addresses and servers.
package local

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/sockdiag"
)

// Listeners are the listening sockets of one network namespace.
type Listeners []sockdiag.Socket

// ListListeners returns the listeners of the calling thread's namespace.
func ListListeners() (all Listeners, err error) {
	err = sockdiag.DumpHere(1<<unix.BPF_TCP_LISTEN, func(s *sockdiag.Socket) { all = append(all, *s) })
	return all, err
}

// At returns the listeners that a dial to one of this machine's addresses would reach, if it were not a VIP.
func (l Listeners) At(address netip.AddrPort) (found Listeners) {
	for i := range l {
		s := &l[i]
		// A listener on :: takes IPv4 too, unless it has asked not to.
		wildcard := s.Local.Addr().IsUnspecified() && (s.IsIPv6() || address.Addr().Is4())
		if s.Local == address || wildcard && s.Local.Port() == address.Port() {
			found = append(found, *s)
		}
	}
	return found
}

// Take reports whether there is a listener At an address.
func (l Listeners) Take(address netip.AddrPort) bool { return len(l.At(address)) > 0 }

// HasAddress reports whether an address is this machine's. It asks for the route, as
// with kube-proxy in IPVS mode there is an address for each Service to list.
func HasAddress(ip netip.Addr) bool {
	if ip.IsLoopback() {
		return true
	}
	routes, _ := netlink.RouteGet(ip.AsSlice()) // there may be none
	return len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

// LastSent returns how long ago the server at a port of this machine last sent data to any
// of its clients, or zero if it has none that it has ever answered.
func LastSent(port uint16) (ago time.Duration, err error) {
	d, err := sockdiag.Open()
	if err != nil {
		return 0, err
	}
	defer d.Close()
	var clients []sockdiag.Socket
	err = d.Dump(1<<unix.BPF_TCP_ESTABLISHED, sockdiag.NoStorage, func(s *sockdiag.Socket, _ []byte) {
		if s.Local.Port() == port {
			clients = append(clients, *s)
		}
	})
	for _, s := range clients {
		if d.Refresh(&s) != nil || s.Info.Bytes_sent == 0 {
			continue
		}
		if since := time.Duration(max(s.Info.Last_data_sent, 1)) * time.Millisecond; ago == 0 || since < ago {
			ago = since
		}
	}
	return ago, err
}

// ClientsOf counts the connections to a server at these ports of this machine, by the other
// machine's address. It returns nil if nothing listens there.
func ClientsOf(ports []uint16) (map[netip.Addr]int, error) {
	clients, listens := map[netip.Addr]int{}, false
	err := sockdiag.DumpHere(1<<unix.BPF_TCP_LISTEN|1<<unix.BPF_TCP_ESTABLISHED, func(s *sockdiag.Socket) {
		switch {
		case !slices.Contains(ports, s.Local.Port()):
		case s.Established():
			clients[s.Remote.Addr()]++
		default:
			listens = true
		}
	})
	if err != nil || !listens {
		return nil, err
	}
	maps.DeleteFunc(clients, func(from netip.Addr, _ int) bool { return HasAddress(from) })
	return clients, nil
}

// OwnPeers counts this process's connections, by the other end.
func OwnPeers() map[netip.AddrPort]int {
	peers := map[netip.AddrPort]int{}
	self, _ := procfs.Self() // with an error it has no descriptors
	descriptors, _ := self.FileDescriptors()
	for _, fd := range descriptors {
		if peer := PeerOf(int(fd)); peer.IsValid() {
			peers[peer]++
		}
	}
	return peers
}

// PeerOf returns the address that a descriptor is connected to. It is invalid for anything but a connected IP socket.
func PeerOf(fd int) netip.AddrPort {
	peer, _ := unix.Getpeername(fd)
	switch peer := peer.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(peer.Addr), uint16(peer.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(peer.Addr).Unmap(), uint16(peer.Port))
	}
	return netip.AddrPort{}
}
