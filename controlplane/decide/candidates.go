package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// A server may have many addresses, and a Node does not say on which port its apiserver listens.
// Probing every combination would multiply the load and disturb other programs. So a node tries one
// address, and tries the others only while it cannot reach the server.

const usualPort = 6443

// nameCandidates adds those addresses of a server that are worth
// probing. The list has the likeliest address first.
func (p *pool) nameCandidates(name string, candidates []netip.AddrPort, source model.Source) {
	for _, ipv4 := range []bool{true, false} {
		candidates := filter(candidates, func(a netip.AddrPort) bool { return a.Addr().Is4() == ipv4 })
		tried := p.where(func(b *backend) bool { return b.server.name == name && b.origin.discovered && b.ipv4() == ipv4 })
		lost := len(tried) > 0 && !slices.ContainsFunc(tried, func(b *backend) bool { return !b.outOfReach() })
		for i, address := range candidates {
			b := p.find(address)
			first := i == 0 && len(tried) == 0
			stillWanted := b != nil && (b.served() || len(b.origin.sources) > 0 || !p.isReachedOtherwise(b))
			if lost || first || stillWanted {
				p.name(address, source)
			}
		}
	}
}

// likelyPorts returns the ports on which an apiserver may listen, the likeliest first. A seed's port may
// belong to a load balancer, even on an apiserver's own machine. It is therefore tried only if the
// cluster names no port, or the ports that it names have led to no server.
func (c *cluster) likelyPorts() (ports []uint16) {
	p := c.pool
	add := func(addresses ...netip.AddrPort) {
		for _, address := range addresses {
			if !slices.Contains(ports, address.Port()) {
				ports = append(ports, address.Port())
			}
		}
	}
	owned := p.where(func(b *backend) bool { return b.server.name != "" && b.origin.discovered })
	add(addresses(filter(owned, (*backend).served))...)
	found := len(ports) > 0
	for _, claim := range c.claims {
		if slices.ContainsFunc(c.nodes, func(m model.Machine) bool { return m.Name == claim.Node }) {
			add(claim.Addresses[0])
		}
	}
	add(addresses(p.where((*backend).listed))...)

	_, heard := p.named[model.SourceEndpoints]
	failed := len(owned) > 0 && !slices.ContainsFunc(owned, func(b *backend) bool { return !b.outOfReach() && slices.Contains(ports, b.address.Port()) })
	if !found && (failed || heard && len(ports) == 0) {
		add(addresses(p.where((*backend).served))...)
		add(netip.AddrPortFrom(netip.Addr{}, usualPort))
	}
	return ports
}

func withPorts(ips []netip.Addr, ports []uint16) (addresses []netip.AddrPort) {
	for _, port := range ports {
		for _, ip := range ips {
			addresses = append(addresses, netip.AddrPortFrom(ip, port))
		}
	}
	return addresses
}

// dropCandidates forgets the guessed addresses that never worked, once their server is reached at another.
func (p *pool) dropCandidates() {
	needless := p.where(func(b *backend) bool { return !b.served() && len(b.origin.sources) == 0 && p.isReachedOtherwise(b) })
	p.drop(func(b *backend) bool { return slices.Contains(needless, b) }, "it never served, and its server is reached at another address")
}

func (p *pool) isReachedOtherwise(b *backend) bool {
	other := p.preferred(b)
	return other != nil && !other.outOfReach()
}
