package packets

import (
	"errors"
	"fmt"
	gomaps "maps"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// findExits returns the interface that leads to each backend, or nil if it cannot tell. It
// keeps the exits of backends that are in no VIP now, because flows may still use them.
func (p *Path) findExits(links []netlink.Link) (maps.Exits, error) {
	vips, vipsErr := p.Pins.Maps().VIPs()
	before, err := p.packets.Flows().Exits()
	if err = errors.Join(err, vipsErr); err != nil {
		return nil, err
	}
	var current []netip.AddrPort
	for _, vip := range vips {
		current = append(current, vip.Backends(vip.Node|vip.Pods)...)
	}
	backends := slices.Clone(current)
	if len(before) <= maps.MaxExits/2 {
		backends = slices.AppendSeq(backends, gomaps.Keys(before))
	}
	slices.SortFunc(backends, netip.AddrPort.Compare)

	exits := maps.Exits{}
	for _, backend := range slices.Compact(backends) {
		index := before[backend] // keep the last exit while there is no route
		route, ok := routeTo(backend.Addr())
		if ok {
			index = route.LinkIndex
		}
		if slices.Contains(current, backend) {
			p.routed[backend.Addr()] = route.LinkIndex
		}
		i := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().Index == index })
		switch {
		case i < 0 || backend.Addr().IsLoopback(): // a socket that dials this has an address that cannot leave
		case isEthernet(links[i]) || isLoopback(links[i]):
			exits[backend] = index
		default:
			err = errors.Join(err, fmt.Errorf("connects to %s cannot be rescued: its route is over %s, which carries no Ethernet frames", backend, links[i].Attrs().Name))
		}
	}
	return exits, err
}

// routesMoved reports whether the way to a backend is no longer what findExits found.
// Polling costs the same on any node. A subscription would deliver every change of a
// large routing table, and would miss changes of rules and next hops.
func (p *Path) routesMoved() bool {
	for addr, index := range p.routed {
		if route, _ := routeTo(addr); route.LinkIndex != index {
			return true
		}
	}
	return false
}

func routeTo(addr netip.Addr) (netlink.Route, bool) {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil || len(routes) == 0 {
		return netlink.Route{}, false
	}
	if routes[0].Type == unix.RTN_LOCAL {
		routes[0].LinkIndex = loader.Loopback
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
	neighbours, _ := netlink.NeighList(route.LinkIndex, netlink.FAMILY_ALL) // after an error, the next Collect asks again
	return slices.ContainsFunc(neighbours, func(n netlink.Neigh) bool {
		return n.IP.Equal(net.IP(addr.AsSlice())) && n.State&(netlink.NUD_FAILED|netlink.NUD_INCOMPLETE) != 0
	})
}
