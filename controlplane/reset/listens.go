package reset

import (
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Listens reports whether a dial to this address would, but for a VIP, reach a
// listener in the calling thread's network namespace.
func Listens(address netip.AddrPort) (bool, error) {
	local, err := isLocal(address.Addr())
	if !local {
		return false, err
	}
	listens := false
	err = dumpHere(nil, 1<<unix.BPF_TCP_LISTEN, func(s *socket) {
		// A listener on :: takes IPv4 too, unless it has asked not to.
		wildcard := s.local.Addr().IsUnspecified() && (s.Family == unix.AF_INET6 || address.Addr().Is4())
		listens = listens || s.local == address || wildcard && s.local.Port() == address.Port()
	})
	return listens, err
}

func isLocal(ip netip.Addr) (bool, error) {
	addresses, err := net.InterfaceAddrs()
	return ip.IsLoopback() || slices.ContainsFunc(addresses, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == ip
	}), err
}
