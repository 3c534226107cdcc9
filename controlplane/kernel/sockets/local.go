package sockets

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Listens reports whether a dial to one of this machine's addresses would, but for
// a VIP, reach a listener in the calling thread's network namespace.
func Listens(address netip.AddrPort) (listens bool, err error) {
	err = dumpHere(nil, 1<<unix.BPF_TCP_LISTEN, func(s *socket) {
		// A listener on :: takes IPv4 too, unless it has asked not to.
		wildcard := s.local.Addr().IsUnspecified() && (s.Family == unix.AF_INET6 || address.Addr().Is4())
		listens = listens || s.local == address || wildcard && s.local.Port() == address.Port()
	})
	return listens, err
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
