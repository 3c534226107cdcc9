package decide

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// owners is what the sources say about which server each address belongs to.
type owners struct {
	nodes  map[netip.Addr]string // if two Nodes have an address, the later one owns it
	shared map[netip.Addr]bool
	claims map[netip.AddrPort][]string

	labelled []model.Machine // the control-plane Nodes that count
}

func (c *cluster) findOwners() owners {
	o := owners{map[netip.Addr]string{}, map[netip.Addr]bool{}, map[netip.AddrPort][]string{}, c.nodes}
	for _, machine := range slices.Concat(c.hosts, c.nodes) {
		for _, ip := range machine.Addresses {
			if c.sharedByNodes(machine, ip) {
				o.shared[ip] = true
			} else {
				o.nodes[ip] = machine.Name
			}
		}
	}
	for _, claim := range c.claims {
		name := cmp.Or(o.nodes[claim.Addresses[0].Addr()], claim.Node) // an agent may spell its Node's name otherwise
		for _, address := range claim.Addresses {
			o.claims[address] = append(o.claims[address], name)
		}
	}
	return o
}

// sharedByNodes reports whether another Node has the same address, as happens with a load balancer's. A Node's first
// address is never taken as shared, since an old Node may linger while a new machine has its address.
func (c *cluster) sharedByNodes(machine model.Machine, ip netip.Addr) bool {
	first := slices.IndexFunc(machine.Addresses, func(other netip.Addr) bool { return other.Is4() == ip.Is4() })
	return machine.Addresses[first] != ip && slices.ContainsFunc(c.nodes, func(other model.Machine) bool {
		return other.Name != machine.Name && slices.Contains(other.Addresses, ip)
	})
}

// assignOwner believes a Node before a heartbeat. An address that several servers have belongs to none of them.
func (p *pool) assignOwner(b *backend) {
	switch name, claimed := p.owners.nodes[b.address.Addr()], p.owners.claims[b.address]; {
	case name != "":
		p.assign(b, name)
	case len(claimed) > 1 || p.owners.shared[b.address.Addr()]:
		if b.server.name != "" {
			b.server = new(server)
		}
	case len(claimed) == 1:
		p.assign(b, claimed[0])
	}
}
