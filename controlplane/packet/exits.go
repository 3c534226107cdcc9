package packet

import (
	"errors"
	"fmt"
	gomaps "maps"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/maps"
)

// findExits also keeps those of backends that are in no VIP at present. Flows may
// still use them, and they may come back. It returns nil if it cannot tell.
func (p *Path) findExits(links []netlink.Link) (maps.Exits, error) {
	vips, vipsErr := p.Pins.Maps().VIPs()
	before, err := p.packets.Flows().Exits()
	if err = errors.Join(err, vipsErr); err != nil {
		return nil, err
	}
	var backends []netip.AddrPort
	if len(before) <= maps.MaxExits/2 {
		backends = slices.Collect(gomaps.Keys(before))
	}
	for _, vip := range vips {
		backends = append(backends, vip.Backends(vip.Node|vip.Pods)...)
	}
	slices.SortFunc(backends, netip.AddrPort.Compare)

	exits := maps.Exits{}
	for _, backend := range slices.Compact(backends) {
		index := before[backend] // for as long as there is no route
		if route, ok := routeTo(backend.Addr()); ok {
			index = route.LinkIndex
		}
		i := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().Index == index })
		switch {
		case i < 0 || backend.Addr().IsLoopback(): // a socket that dials this has an address that cannot leave
		case isEthernet(links[i]) || isLoopback(links[i]):
			exits[backend] = index
		default:
			err = errors.Join(err, fmt.Errorf("there is no rescue for %s, as %s carries no Ethernet frames", backend, links[i].Attrs().Name))
		}
	}
	return exits, err
}

// loopbackIndex is the same in every namespace.
const loopbackIndex = 1

func routeTo(addr netip.Addr) (netlink.Route, bool) {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil || len(routes) == 0 {
		return netlink.Route{}, false
	}
	if routes[0].Type == unix.RTN_LOCAL {
		routes[0].LinkIndex = loopbackIndex
	}
	return routes[0], true
}

// isUnresolved reports whether an address is on one of the node's links, and does
// not answer ARP or neighbour discovery there.
func isUnresolved(addr netip.Addr) bool {
	route, ok := routeTo(addr)
	if !ok || route.Gw != nil {
		return false
	}
	neighbours, _ := netlink.NeighList(route.LinkIndex, netlink.FAMILY_ALL) // asked again soon
	return slices.ContainsFunc(neighbours, func(n netlink.Neigh) bool {
		return n.IP.Equal(net.IP(addr.AsSlice())) && n.State&(netlink.NUD_FAILED|netlink.NUD_INCOMPLETE) != 0
	})
}
