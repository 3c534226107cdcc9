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
	o := owners{map[netip.Addr]string{}, map[netip.Addr]bool{}, map[netip.AddrPort][]string{}, c.machines[model.SourceNode]}
	for _, machine := range slices.Concat(c.machines[model.SourceIdentity], c.machines[model.SourceNode]) {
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
	return machine.Addresses[first] != ip && slices.ContainsFunc(c.machines[model.SourceNode], func(other model.Machine) bool {
		return other.Name != machine.Name && slices.Contains(other.Addresses, ip)
	})
}

func (c *cluster) unsharedAddresses(machine model.Machine) []netip.Addr {
	return filter(machine.Addresses, func(ip netip.Addr) bool { return !c.sharedByNodes(machine, ip) })
}

// assignOwner believes a Node before a heartbeat. An address that several servers have belongs to none of them.
func (p *pool) assignOwner(b *backend, o owners) {
	switch name, claimed := o.nodes[b.address.Addr()], o.claims[b.address]; {
	case name != "":
		p.assign(b, name)
	case len(claimed) > 1 || o.shared[b.address.Addr()]:
		p.disown(b)
	case len(claimed) == 1:
		p.assign(b, claimed[0])
	}
}
