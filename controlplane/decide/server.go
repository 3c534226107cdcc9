package decide

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// server is one apiserver. Its backends are the addresses at which it may be reached.
// What the cluster says, a drain or a report, holds for all of them. What probes show
// holds for one, as each network fails by itself.
type server struct {
	// name is its Node's. While it is empty, nobody has said whose the one address is.
	name     string
	drain    drain
	report   report
	requests requests
}

func (s *server) has(b *backend) bool { return b.server == s }

// backendsOf returns a server's addresses.
func (k *known) backendsOf(s *server) []*backend { return k.where(s.has) }

// elsewhere returns the backends of all other servers. Only those can show a quorum
// that this one lacks, or take its place.
func (k *known) elsewhere(s *server) []*backend {
	return k.where(func(b *backend) bool { return !s.has(b) })
}

func (k *known) servers() (servers []*server) {
	for _, b := range k.backends {
		if !slices.Contains(servers, b.server) {
			servers = append(servers, b.server)
		}
	}
	return servers
}

// anyOf returns one address of the server with that name, or nil.
func (k *known) anyOf(name string) *backend {
	if i := slices.IndexFunc(k.backends, func(b *backend) bool { return b.server.name == name }); i >= 0 {
		return k.backends[i]
	}
	return nil
}

// assign makes an address a server's. An empty name leaves it whose it was.
func (p *pool) assign(b *backend, name string) {
	if name == "" || name == b.server.name {
		return
	}
	switch other := p.anyOf(name); {
	case other != nil:
		b.join(other)
	case b.server.name == "":
		b.server.name = name
	default:
		b.moveTo(&server{name: name})
	}
}

func (p *pool) disown(b *backend) {
	if b.server.name != "" {
		b.moveTo(new(server))
	}
}

// sharedByNodes reports whether an address of a Node's is another's too, as a balancer's may be.
// A first address does not count: a Node may linger while a new machine has that.
func (k *known) sharedByNodes(machine model.Machine, ip netip.Addr) bool {
	first := slices.IndexFunc(machine.Addresses, func(other netip.Addr) bool { return other.Is4() == ip.Is4() })
	return machine.Addresses[first] != ip && slices.ContainsFunc(k.machines[model.SourceNode], func(other model.Machine) bool {
		return other.Name != machine.Name && slices.Contains(other.Addresses, ip)
	})
}

func (k *known) unsharedAddresses(machine model.Machine) []netip.Addr {
	return filter(machine.Addresses, func(ip netip.Addr) bool { return !k.sharedByNodes(machine, ip) })
}

// owners is what the sources say of whose each address is.
type owners struct {
	nodes  map[netip.Addr]string // of two Nodes, the later one
	shared map[netip.Addr]bool
	claims map[netip.AddrPort][]string
}

func (k *known) findOwners() owners {
	o := owners{map[netip.Addr]string{}, map[netip.Addr]bool{}, map[netip.AddrPort][]string{}}
	for _, machine := range slices.Concat(k.machines[model.SourceIdentity], k.machines[model.SourceNode]) {
		for _, ip := range machine.Addresses {
			if k.sharedByNodes(machine, ip) {
				o.shared[ip] = true
			} else {
				o.nodes[ip] = machine.Name
			}
		}
	}
	for _, claim := range k.claims {
		name := cmp.Or(o.nodes[claim.Addresses[0].Addr()], claim.Node) // an agent may spell its Node's name otherwise
		for _, address := range claim.Addresses {
			o.claims[address] = append(o.claims[address], name)
		}
	}
	return o
}

// assignOwner puts a Node's word before a heartbeat's. An address that several have is nobody's.
func (p *pool) assignOwner(b *backend) {
	switch name, claimed := p.owners.nodes[b.address.Addr()], p.owners.claims[b.address]; {
	case name != "":
		p.assign(b, name)
	case len(claimed) > 1 || p.owners.shared[b.address.Addr()]:
		p.disown(b)
	case len(claimed) == 1:
		p.assign(b, claimed[0])
	}
}

// mayBeBalancer reports whether an address may lead to any server, so that no drain or
// report could cover it. Each apiserver advertises one address. So one that nobody owns is
// a server of its own, unless a server that works has advertised none of those that it owns.
func (p *pool) mayBeBalancer(b *backend) bool {
	if !b.origin.discovered {
		return true
	}
	return b.server.name == "" && !p.kind.follows() && p.some(func(o *backend) bool {
		return o.server.name != "" && o.origin.discovered && o.healthy() && o.served() && !slices.ContainsFunc(p.backendsOf(o.server), (*backend).listed)
	})
}

// preferred returns the address at which this node reaches a backend's server in that
// family: of those that work, the listed one. It is nil if none works.
func (p *pool) preferred(b *backend) *backend {
	working := p.where(func(o *backend) bool {
		return b.server.has(o) && o.ipv4() == b.ipv4() && o.healthy() && o.served() && o.origin.discovered
	})
	if len(working) == 0 {
		return nil
	}
	return working[max(0, slices.IndexFunc(working, (*backend).listed))]
}
