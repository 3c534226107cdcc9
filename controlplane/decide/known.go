package decide

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// known is a pool's backends, and the latest list of each source. A source can add
// backends, but it cannot take any away. Only forgetting does that.
type known struct {
	backends []*backend // sorted by address

	named    map[model.Source][]netip.AddrPort
	service  []netip.AddrPort // the addresses of default/kubernetes, which are never backends
	owners   owners
	overflow bool // some addresses that are named found no room
}

func (k *known) find(address netip.AddrPort) *backend {
	if i, ok := k.position(address); ok {
		return k.backends[i]
	}
	return nil
}

func (k *known) position(address netip.AddrPort) (int, bool) {
	return slices.BinarySearchFunc(k.backends, address, func(b *backend, a netip.AddrPort) int { return b.address.Compare(a) })
}

func (k *known) some(match func(*backend) bool) bool { return slices.ContainsFunc(k.backends, match) }

func (k *known) where(match func(*backend) bool) []*backend { return filter(k.backends, match) }

// at returns the backends at an IP address, whatever their ports.
func (k *known) at(ip netip.Addr) []*backend {
	return k.where(func(b *backend) bool { return b.address.Addr() == ip })
}

func (k *known) countServers(match func(*backend) bool) int {
	return len(filter(k.servers(), func(s *server) bool { return slices.ContainsFunc(k.backendsOf(s), match) }))
}

func (p *pool) dropVIPs() {
	p.drop(func(b *backend) bool { return !p.mayServe(b.address, b.origin.discovered) }, "it is a VIP")
}

// nameAll works out anew which of the sources' lists have each backend, and adds the backends that are missing.
func (p *pool) nameAll() {
	p.overflow = false
	for _, b := range p.backends {
		b.origin.sources = nil
		p.assignOwner(b)
	}
	for _, source := range []model.Source{model.SourceSeed, model.SourceBalancer, model.SourceEndpoints, model.SourceHeartbeat, model.SourceIdentity, model.SourceAPIServer} {
		for _, address := range p.named[source] {
			p.name(address, source)
		}
	}
	// A Service that lists nothing does not bring back what it had dropped.
	if listed, heard := p.named[model.SourceEndpoints]; heard && (!p.pods || len(listed) > 0) {
		for _, b := range p.backends {
			b.origin.listed = slices.Contains(listed, b.address)
		}
	}
}

func (p *pool) name(address netip.AddrPort, source model.Source) {
	if len(p.backends) >= maxKnown && slices.Contains(privileged, source) && p.find(address) == nil && !p.isVIP(address) {
		p.makeRoom()
	}
	discovered := source != model.SourceSeed && source != model.SourceBalancer
	b := p.add(address, discovered)
	if b != nil {
		if !b.namedBy(source) {
			b.origin.sources = append(b.origin.sources, source)
		}
		b.origin.discovered = b.origin.discovered || discovered
		p.assignOwner(b)
	}
}

// add returns the backend at an address, and creates it if need be. It
// returns nil if the address cannot be a backend.
func (p *pool) add(address netip.AddrPort, discovered bool) *backend {
	if b := p.find(address); b != nil || !model.Dialable(address) || !p.mayServe(address, discovered) {
		return b
	}
	if len(p.backends) >= maxKnown {
		p.overflow = true
		return nil
	}
	i, _ := p.position(address)
	b := &backend{address: address, server: new(server)}
	b.schedule.Want(model.Readyz, p.now)
	b.entrance.sinceVisits = (p.budget.Phase(probesPerVisit) + len(p.backends)) % probesPerVisit // agents that start together must not visit together
	p.backends = slices.Insert(p.backends, i, b)
	return b
}

// privileged are the sources whose addresses get a place even when the pool is full of junk.
var privileged = []model.Source{model.SourceSeed, model.SourceEndpoints, model.SourceNode}

// makeRoom drops one address that never served, and that no privileged source names.
func (p *pool) makeRoom() {
	for _, b := range p.backends {
		names := func(s model.Source) bool { return slices.Contains(p.named[s], b.address) }
		has := func(m model.Machine) bool { return slices.Contains(m.Addresses, b.address.Addr()) }
		if !b.served() && !slices.ContainsFunc(privileged, names) && !slices.ContainsFunc(p.owners.labelled, has) {
			p.drop(func(o *backend) bool { return o == b }, "it never served, and a listed address needs its place")
			return
		}
	}
}

func (p *pool) drop(match func(*backend) bool, reason string) {
	for _, b := range p.backends {
		if b.status.state != "" && match(b) {
			p.out.changes = append(p.out.changes, model.Change{Pool: p.id, Backend: b.address, From: b.status.state, Reason: reason})
		}
	}
	p.backends = slices.DeleteFunc(p.backends, match)
}

// mayServe keeps VIPs from being backends. An extra VIP can be both if the cluster itself lists it,
// since many clusters have the first apiserver's address as their endpoint.
func (p *pool) mayServe(address netip.AddrPort, discovered bool) bool {
	return !p.isVIP(address) || discovered && slices.Contains(p.settings.ExtraVIPsOf(p.id), address)
}

func (p *pool) warnOfOverflow() {
	if p.overflow {
		p.warn(problem.TooManyAddresses.About(p.id),
			fmt.Sprintf("some addresses of %s are ignored: the limits are %d addresses, and %d control-plane Nodes that show no sign of an apiserver", p.id, maxKnown, maxUnsupportedNodes))
	}
}
