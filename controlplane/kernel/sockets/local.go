package sockets

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Listeners are those of one network namespace.
type Listeners []socket

// ListListeners returns those of the calling thread's.
func ListListeners() (all Listeners, err error) {
	err = dumpHere(nil, 1<<unix.BPF_TCP_LISTEN, func(s *socket) { all = append(all, *s) })
	return all, err
}

// Take reports whether a dial to one of this machine's addresses would, but for a VIP, reach one.
func (l Listeners) Take(address netip.AddrPort) bool {
	return slices.ContainsFunc(l, func(s socket) bool { return s.takes(address) })
}

func (s *socket) takes(address netip.AddrPort) bool {
	// A listener on :: takes IPv4 too, unless it has asked not to.
	wildcard := s.local.Addr().IsUnspecified() && (s.Family == unix.AF_INET6 || address.Addr().Is4())
	return s.local == address || wildcard && s.local.Port() == address.Port()
}

// heldBy reports whether a process has a listener for one of the addresses.
func (l Listeners) heldBy(pid int, addresses []netip.AddrPort) bool {
	wanted, owners := map[string]uint32{}, map[uint32]descriptor{}
	for i := range l {
		if slices.ContainsFunc(addresses, l[i].takes) {
			wanted[l[i].link()] = l[i].Inode
		}
	}
	claim(pid, wanted, owners)
	return len(owners) > 0
}

// IsLocal reports whether an address is this machine's. It asks for the route, as
// with kube-proxy in IPVS mode there is an address for each Service to list.
func IsLocal(ip netip.Addr) bool {
	if ip.IsLoopback() {
		return true
	}
	routes, _ := netlink.RouteGet(ip.AsSlice()) // there may be none
	return len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

// LastSent returns how long ago the server at a port of this machine last sent data to any
// of its clients, or zero if it has none that it has ever answered.
func LastSent(port uint16) (ago time.Duration, err error) {
	d, err := openDiag()
	if err != nil {
		return 0, err
	}
	defer d.close()
	var clients []socket
	err = d.dump(nil, 1<<unix.BPF_TCP_ESTABLISHED, func(s *socket) {
		if s.local.Port() == port {
			clients = append(clients, *s)
		}
	})
	for _, s := range clients {
		if d.refresh(&s) != nil || s.info.Bytes_sent == 0 {
			continue
		}
		if since := time.Duration(max(s.info.Last_data_sent, 1)) * time.Millisecond; ago == 0 || since < ago {
			ago = since
		}
	}
	return ago, err
}

// ClientsOf counts the connections to a server at these ports of this machine, by the other
// machine's address. It returns nil if nothing listens there.
func ClientsOf(ports []uint16) (map[netip.Addr]int, error) {
	clients, listens := map[netip.Addr]int{}, false
	err := dumpHere(nil, 1<<unix.BPF_TCP_LISTEN|1<<unix.BPF_TCP_ESTABLISHED, func(s *socket) {
		switch {
		case !slices.Contains(ports, s.local.Port()):
		case s.established():
			clients[s.remote.Addr()]++
		default:
			listens = true
		}
	})
	if err != nil || !listens {
		return nil, err
	}
	maps.DeleteFunc(clients, func(from netip.Addr, _ int) bool { return IsLocal(from) })
	return clients, nil
}

// OwnPeers counts this process's connections, by the other end.
func OwnPeers() map[netip.AddrPort]int {
	peers := map[netip.AddrPort]int{}
	self, _ := procfs.Self() // with an error it has no descriptors
	descriptors, _ := self.FileDescriptors()
	for _, fd := range descriptors {
		switch peer, _ := unix.Getpeername(int(fd)); peer := peer.(type) {
		case *unix.SockaddrInet4:
			peers[netip.AddrPortFrom(netip.AddrFrom4(peer.Addr), uint16(peer.Port))]++
		case *unix.SockaddrInet6:
			peers[netip.AddrPortFrom(netip.AddrFrom16(peer.Addr).Unmap(), uint16(peer.Port))]++
		}
	}
	return peers
}
