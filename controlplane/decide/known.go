package decide

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// known is a pool's backends, and the latest word of each source. A source can add to
// the backends, but nothing that it says takes one away: only forgetting does.
type known struct {
	backends []*backend // sorted by address

	named    map[model.Source][]netip.AddrPort
	machines map[model.Source][]model.Machine
	labelled []model.Machine // all control-plane Nodes, of which machines has those that count
	claims   []model.Claim
	owners   owners
	service  []netip.AddrPort // the addresses of default/kubernetes
	overflow bool             // some that are named found no room
}

func newKnown() known {
	return known{named: map[model.Source][]netip.AddrPort{}, machines: map[model.Source][]model.Machine{}}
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

func (p *pool) nominated(e model.Nominated) {
	p.named[e.Source] = e.Backends
	p.mergeSources()
	for _, b := range p.backends {
		p.assign(b, e.Nodes[b.address])
	}
}

func (p *pool) machinesListed(e model.Machines) {
	if p.machines[e.Source] = e.Nodes; e.Source == model.SourceNode {
		p.labelled = e.Nodes
	}
	p.mergeSources()
}

// claimed takes only so many heartbeats that nothing else vouches for, as they may be junk.
func (p *pool) claimed(e model.Claimed) {
	p.claims, p.named[model.SourceHeartbeat] = nil, nil
	room := model.MaxBackends
	for _, claim := range e.Claims {
		b := p.find(claim.Addresses[0])
		if vouched := b != nil && (b.served() || b.listed() || slices.Contains(b.origin.sources, model.SourceNode)); !vouched {
			if room--; room < 0 {
				continue
			}
		}
		p.claims = append(p.claims, claim)
		p.named[model.SourceHeartbeat] = append(p.named[model.SourceHeartbeat], claim.Addresses[0])
	}
	p.mergeSources()
}

func (p *pool) serviceFound(e model.ServiceFound) {
	if len(e.Addresses) > 0 {
		p.service = e.Addresses
		p.mergeSources()
	}
}

func (k *known) recallService(addresses ...netip.AddrPort) {
	for _, address := range addresses {
		if !slices.Contains(k.service, address) {
			k.service = append(k.service, address)
		}
	}
}

// unname takes a backend out of one source's last word.
func (k *known) unname(b *backend, source model.Source) {
	k.named[source] = filter(k.named[source], func(a netip.AddrPort) bool { return a != b.address })
	k.machines[source] = filter(k.machines[source], func(m model.Machine) bool { return !slices.Contains(m.Addresses, b.address.Addr()) })
}

// mergeSources works out anew who names which backend, and whose it is.
func (p *pool) mergeSources() {
	p.drop(func(b *backend) bool { return !p.mayServe(b.address, b.origin.discovered) }, "it is a VIP")
	supported := p.supportedNodes()
	if _, heard := p.machines[model.SourceNode]; heard {
		p.machines[model.SourceNode] = chooseNodes(p.labelled, supported)
	}
	p.overflow, p.owners = len(p.machines[model.SourceNode]) < len(p.labelled), p.findOwners()
	for _, b := range p.backends {
		b.origin.clearSources()
		p.assignOwner(b)
	}

	for _, source := range []model.Source{model.SourceSeed, model.SourceEndpoints, model.SourceHeartbeat, model.SourceIdentity, model.SourceAPIServer} {
		for _, address := range p.named[source] {
			p.name(address, source)
		}
	}
	// A Service that lists nothing does not bring back what it had dropped.
	if listed, heard := p.named[model.SourceEndpoints]; heard && (p.kind.members != serviceEndpoints || len(listed) > 0) {
		for _, b := range p.backends {
			b.origin.noteListed(slices.Contains(listed, b.address))
		}
	}
	ports := p.likelyPorts()
	for _, source := range []model.Source{model.SourceNode, model.SourceIdentity} {
		for _, machine := range p.machines[source] {
			candidates := withPorts(p.unsharedAddresses(machine), ports)
			if !supported(machine) && !p.lacksServers() {
				candidates = candidates[:min(1, len(candidates))]
			}
			p.nameCandidates(machine.Name, candidates, source)
		}
	}
	for _, claim := range p.claims {
		if b := p.find(claim.Addresses[0]); b != nil && b.server.name != "" {
			p.nameCandidates(b.server.name, claim.Addresses, model.SourceHeartbeat)
		}
	}
	p.dropCandidates()
	p.followDrains()
}

func (p *pool) name(address netip.AddrPort, source model.Source) {
	if len(p.backends) >= maxKnown && slices.Contains(privileged, source) && p.find(address) == nil && !p.isVIP(address) {
		p.makeRoom()
	}
	if b := p.add(address, source != model.SourceSeed); b != nil {
		b.origin.namedBy(source)
		p.assignOwner(b)
	}
}

// add returns the backend at an address, new if need be, or nil if there can be none.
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
	b.schedule.readyzAt(p.now)
	p.backends = slices.Insert(p.backends, i, b)
	return b
}

// privileged are the sources whose addresses get a place even when junk has taken all.
var privileged = []model.Source{model.SourceSeed, model.SourceEndpoints, model.SourceNode}

// makeRoom drops an address that never served, and that none of those vouches for.
func (p *pool) makeRoom() {
	for _, b := range p.backends {
		names := func(s model.Source) bool { return slices.Contains(p.named[s], b.address) }
		has := func(m model.Machine) bool { return slices.Contains(m.Addresses, b.address.Addr()) }
		if !b.served() && !slices.ContainsFunc(privileged, names) && !slices.ContainsFunc(p.machines[model.SourceNode], has) {
			p.drop(func(o *backend) bool { return o == b }, "it never served, and a listed address needs its place")
			return
		}
	}
}

func (p *pool) drop(match func(*backend) bool, reason string) {
	for _, b := range p.backends {
		if b.status.state != "" && match(b) {
			p.plan.Changes = append(p.plan.Changes, model.Change{Pool: p.id, Backend: b.address, From: b.status.state, Reason: reason})
		}
	}
	p.backends = slices.DeleteFunc(p.backends, match)
}

// mayServe keeps VIPs from being backends. An extra VIP can be both, if the cluster
// itself says so: many have the first apiserver's address as their endpoint.
func (p *pool) mayServe(address netip.AddrPort, discovered bool) bool {
	return !p.isVIP(address) || discovered && slices.Contains(p.settings.ExtraVIPsOf(p.id), address)
}

func (p *pool) warnOfOverflow() {
	if p.overflow {
		p.warn(problem.TooManyAddresses.About(p.id),
			fmt.Sprintf("some addresses of %s are ignored: the limits are %d addresses, and %d control-plane Nodes that show no sign of an apiserver", p.id, maxKnown, maxUnsupportedNodes))
	}
}
