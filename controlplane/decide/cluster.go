package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/relay"
	"github.com/apivip/apivip/controlplane/decide/watches"
	"github.com/apivip/apivip/controlplane/model"
)

// cluster is what the API says about the apiservers, and how this node hears of it. It tells their
// pool which backends there are, whose they are, which are drained, and what their agents report.
type cluster struct {
	pool *pool

	labelled   []model.Machine // all control-plane Nodes
	nodes      []model.Machine // those of them that count
	heardNodes bool
	hosts      []model.Machine // the machines that the apiservers' identity Leases name
	claims     []model.Claim

	watches     *watches.Watches
	relay       relay.Relay
	reporters   map[string]*relay.Order // by Node
	replayUntil model.Instant           // until then, a new watch of the heartbeats may be delivering what it had missed
}

func newCluster(p *pool) *cluster {
	c := &cluster{pool: p, watches: watches.New(&p.budget, p.random), reporters: map[string]*relay.Order{}}
	c.followDrains() // a remembered drain lapses unless its Node is found again
	return c
}

// take handles an event from the agent's own watches and polls.
func (c *cluster) take(event model.Event) {
	admitted := c.relay.Admit(event, c.held(), c.pool.now)
	if admitted {
		c.believe(event)
	}
}

// believe handles an event that is known to be current, whether the agent read it or a heartbeat relayed it.
func (c *cluster) believe(event model.Event) {
	switch e := event.(type) {
	case model.Nominated:
		c.pool.named[e.Source] = e.Backends
		c.mergeSources()
	case model.Machines:
		if e.Source == model.SourceNode {
			c.labelled, c.heardNodes = e.Nodes, true
		} else {
			c.hosts = e.Nodes
		}
		c.mergeSources()
	case model.Claimed:
		c.claimed(e)
	case model.ServiceFound:
		if len(e.Addresses) > 0 {
			c.pool.service = e.Addresses
			c.mergeSources()
		}
	case model.Counted:
		c.pool.budget.Count(e.Nodes)
	case model.Watching:
		c.watching(e)
	}
}

// claimed takes the addresses in the heartbeats. It limits the number that
// no other source confirms, as those may be junk.
func (c *cluster) claimed(e model.Claimed) {
	p := c.pool
	c.claims, p.named[model.SourceHeartbeat] = nil, nil
	room := model.MaxBackends
	for _, claim := range e.Claims {
		b := p.find(claim.Addresses[0])
		if vouched := b != nil && (b.served() || b.listed() || b.namedBy(model.SourceNode)); !vouched {
			room--
			if room < 0 {
				continue
			}
		}
		c.claims = append(c.claims, claim)
		p.named[model.SourceHeartbeat] = append(p.named[model.SourceHeartbeat], claim.Addresses[0])
	}
	c.mergeSources()
}

// unname takes the backends that are to be forgotten out of the latest list of identity
// Leases, which may not yet show that their servers have gone.
func (c *cluster) unname(request model.Forget) {
	const source = model.SourceIdentity
	p := c.pool
	for _, b := range p.where(meant(request)) {
		p.named[source] = filter(p.named[source], func(a netip.AddrPort) bool { return a != b.address })
		c.hosts = filter(c.hosts, func(m model.Machine) bool { return !slices.Contains(m.Addresses, b.address.Addr()) })
	}
}

// mergeSources works out anew which sources name each backend, and which server it belongs to.
func (c *cluster) mergeSources() {
	p := c.pool
	p.dropVIPs()
	supported := c.supportedNodes()
	c.nodes = chooseNodes(c.labelled, c.nodes, supported)
	p.owners = c.findOwners()
	p.nameAll()
	p.seedsAreServers = c.hidesServers() && len(p.where(func(b *backend) bool { return b.namedBy(model.SourceSeed) && !b.listed() })) > 1
	p.overflow = p.overflow || len(c.nodes) < len(c.labelled)

	ports := c.likelyPorts()
	nameAddresses := func(machines []model.Machine, source model.Source) {
		for _, machine := range machines {
			unshared := filter(machine.Addresses, func(ip netip.Addr) bool { return !c.sharedByNodes(machine, ip) })
			candidates := withPorts(unshared, ports)
			if !supported(machine) && !c.lacksServers() {
				candidates = candidates[:min(1, len(candidates))]
			}
			p.nameCandidates(machine.Name, candidates, source)
		}
	}
	nameAddresses(c.nodes, model.SourceNode)
	nameAddresses(c.hosts, model.SourceIdentity)
	for _, claim := range c.claims {
		if b := p.find(claim.Addresses[0]); b != nil && b.server.name != "" {
			p.nameCandidates(b.server.name, claim.Addresses, model.SourceHeartbeat)
		}
	}
	p.dropCandidates()
	c.followDrains()
}

// hidesServers reports whether the apiservers have no Nodes and all advertise one address, as under k0s.
func (c *cluster) hidesServers() bool {
	hasNode := func(host model.Machine) bool { return len(host.Addresses) > 0 }
	return c.heardNodes && len(c.labelled) == 0 && len(c.pool.named[model.SourceEndpoints]) == 1 && len(c.hosts) > 0 && !slices.ContainsFunc(c.hosts, hasNode)
}

// followDrains takes each server's drain from its Node. A drain outlasts the deletion of
// that Node, and ends when another Node takes its name or its addresses.
func (c *cluster) followDrains() {
	for _, s := range c.pool.servers() {
		if i := slices.IndexFunc(c.nodes, func(m model.Machine) bool { return m.Name == s.name }); i >= 0 {
			s.drain.follow(c.nodes[i].Drain)
			s.drain.request = c.nodes[i].DrainRequest
		} else if s.drain.on() && s.drain.lapses == 0 {
			s.drain.lapses = c.pool.now.Add(teardownLasts)
		}
	}
}
