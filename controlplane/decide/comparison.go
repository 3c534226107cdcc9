package decide

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// comparison schedules the check that tells our servers from a copy's: whether they show the
// same live data as the node's own endpoint. One is under way at a time.
//
//	quiet -- a backend needs it, or routine --> reserved -- its turn --> comparing -- the answer --> quiet
type comparison struct {
	state comparisonState
	// own is kubelet's server. The first comparison waits briefly to hear of it.
	own      []netip.AddrPort
	ownHeard bool

	paid      int            // the requests for which turns are reserved
	next      model.Instant  // the earliest start of the next one
	routineAt model.Instant  // when one is due although no backend needs it
	ended     model.Instant  // the last one
	reference netip.AddrPort // that the last one used
}

type comparisonState int

const (
	quiet comparisonState = iota
	reserved
	comparing
)

func (c *comparison) ownEndpointIs(e model.OwnEndpoint) {
	if !slices.Equal(c.own, e.Addresses) {
		c.routineAt = 0
	}
	c.own, c.ownHeard = e.Addresses, true
}

// awaitsFirstComparison reports whether the servers that the agent started with are about to be checked.
func (p *pool) awaitsFirstComparison() bool {
	return !p.kind.follows() && p.comparison.ended == 0 && p.some((*backend).works)
}

func (p *pool) compare() {
	c := &p.comparison
	if p.kind.follows() || c.state == comparing {
		return
	}
	backends := p.toCompare()
	firstLookOut := p.some(func(b *backend) bool {
		return b.schedule.readyzOut && b.schedule.lastReadyz == 0 && p.now.Sub(b.schedule.readyzBegan) < stall
	})
	switch heardBy := p.started.Add(ownEndpointWithin); {
	case len(backends) == 0:
		c.state = quiet
		return
	case !c.ownHeard && p.now < heardBy:
		p.wakeAt(heardBy)
		return
	case p.now < c.next || c.state == quiet && firstLookOut: // one comparison will then do for all
		p.wakeAt(c.next)
		return
	}

	order := model.Comparison{References: p.references(), Backends: addresses(backends), Began: p.now}
	switch requests := order.Requests(); {
	case c.state == reserved && requests <= c.paid || p.budget.exempt || requests == 0:
	case p.justStarted(): // a first look does not wait, and pays afterwards
		p.budget.spendTurn(p.budget.turn(p.now).Add(time.Duration(requests) * p.budget.gap()))
	default:
		p.reserveTurns(requests)
		return
	}
	c.state, p.plan.Comparison = comparing, order
}

// reserveTurns pays for a comparison's requests, and has it begin at a random moment among those turns.
// Every agent sees a server return at the same time.
func (p *pool) reserveTurns(requests int) {
	if turn := p.nextTurn(0); p.now < turn {
		p.wakeAt(turn)
		return
	}
	span := time.Duration(requests+1) * p.budget.gap() // one more, since they go all at once
	p.budget.spendTurn(p.now.Add(span - p.budget.gap()))
	p.comparison.state, p.comparison.paid, p.comparison.next = reserved, requests, p.now.Add(1+time.Duration(p.random.Int64N(int64(span))))
	p.wakeAt(p.comparison.next)
}

// toCompare returns the backends that need a comparison. It adds the member that was compared
// longest ago, because the node's own endpoint may have come to lead to another cluster.
func (p *pool) toCompare() []*backend {
	routine := p.now >= p.comparison.routineAt
	backends := p.where(func(b *backend) bool {
		if b.isOutsider() {
			rested := p.now.Sub(b.membership.since) >= max(outsiderRecheck, p.budget.round(20))
			return routine && slices.Contains(p.comparison.own, b.address) || rested && p.showsRunning(b)
		}
		return b.works() && (!b.admitted() || b.membership.since == 0) // the latter came from an earlier agent
	})
	var oldest *backend
	for _, b := range p.backends {
		if b.works() && !slices.Contains(backends, b) && (oldest == nil || b.membership.since < oldest.membership.since) {
			oldest = b
		}
	}
	if oldest != nil && (routine || len(backends) > 0 && p.now.Sub(oldest.membership.since) >= routinePeriod) {
		backends = append(backends, oldest)
	}
	return backends
}

// ownEndpoints returns the addresses that say which cluster is this node's: kubelet's server, and then the
// seeds. Past our hook, a VIP's address may still lead to kube-proxy or to the old load balancer.
func (p *pool) ownEndpoints() []netip.AddrPort {
	seeds := filter(p.named[model.SourceSeed], func(a netip.AddrPort) bool { return !p.isSuspect(a) })
	own := slices.Concat(filter(p.comparison.own, func(a netip.AddrPort) bool { return !p.isSuspect(a) }), filter(p.comparison.own, p.isSuspect), seeds)
	return filter(own, func(a netip.AddrPort) bool { return !p.isVIP(a) || !a.Addr().IsLoopback() })
}

// isSuspect is true for a backend that may have been rebuilt while it was away. Unless kubelet
// has no other server, it must not overrule the servers that have worked all along.
func (p *pool) isSuspect(address netip.AddrPort) bool {
	b := p.find(address)
	return b != nil && (b.isOutsider() || b.served() && !b.admitted() && p.some((*backend).proven))
}

// references are the node's own endpoints, and then the backends in use, the proven ones first.
func (p *pool) references() (references []netip.AddrPort) {
	add := func(room int, candidates ...[]netip.AddrPort) {
		for _, a := range slices.Concat(candidates...) {
			if b := p.find(a); room > 0 && (b == nil || !b.unreachable() && (b.health.state != failed || b.isOutsider() || b.works())) && !slices.Contains(references, a) {
				references, room = append(references, a), room-1
			}
		}
	}
	inUse := p.where(func(b *backend) bool { return b.served() && b.works() })
	add(maxReferences, p.ownEndpoints())
	add(1, addresses(filter(inUse, (*backend).proven)), addresses(inUse))
	return references
}

func (p *pool) compared(e model.Compared) {
	c, own := &p.comparison, p.ownEndpoints()
	c.state, c.ended, c.next, c.reference = quiet, p.now, 0, e.Reference
	c.routineAt = p.now.Add(compareEvery + time.Duration(p.random.Int64N(int64(compareEvery))))
	if len(own) > 0 && own[0] != e.Reference { // the surest one may answer soon, and say otherwise
		c.routineAt = min(c.routineAt, p.now.Add(max(compareAgainAfter, p.budget.round(10))))
	}

	matched := assumed
	if reference := p.find(e.Reference); slices.Contains(own, e.Reference) || reference != nil && reference.proven() {
		matched = member
	}
	for _, address := range e.Comparison.Backends {
		switch b := p.find(address); {
		case b == nil:
		case slices.Contains(e.Same, address):
			b.admitAs(matched, e.Comparison.Began)
		case slices.Contains(e.Different, address):
			p.foundOutsider(b, e)
		case b.isOutsider():
			b.becomeOutsider(b.membership.reference, p.now)
		case !e.Reference.IsValid() && (b.served() || p.isListed(b) || slices.Contains(b.origin.sources, model.SourceSeed)):
			b.admitAs(assumed, e.Comparison.Began) // with nothing to compare it with, the cluster's word has to do
		default:
			c.next = p.now.Add(max(routinePeriod, p.budget.round(len(p.backends))))
		}
	}
}

// foundOutsider also doubts whatever was taken to be of one cluster with a backend that was in use.
func (p *pool) foundOutsider(b *backend, e model.Compared) {
	if b.admitted() {
		for _, other := range p.backends {
			other.doubtMembership(e.Comparison.Began)
		}
		p.relay.reset()
	}
	b.becomeOutsider(e.Reference, p.now)
	p.mergeSources()
}
