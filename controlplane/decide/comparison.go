package decide

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide/health"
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

	order := model.Comparison{References: p.references(), Backends: addresses(backends), InUse: addresses(filter(backends, (*backend).inUse)), Began: p.now}
	switch requests := order.Requests(); {
	case c.state == reserved && requests <= c.paid || p.budget.Exempt() || requests == 0:
	case p.justStarted() && p.watches.sources == model.Relayed: // a first look does not wait
	case p.justStarted(): // agents that watch the sources use most of the budget while they start, so this one makes room afterwards
		p.budget.Spend(p.budget.Slot(p.now).Add(time.Duration(2*requests) * p.budget.Gap()))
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
	span := time.Duration(requests+1) * p.budget.Gap() // one more, since they go all at once
	p.budget.Spend(p.now.Add(span - p.budget.Gap()))
	p.comparison.state, p.comparison.paid, p.comparison.next = reserved, requests, p.now.Add(1+time.Duration(p.random.Int64N(int64(span))))
	p.wakeAt(p.comparison.next)
}

// toCompare returns the backends that need a comparison. It adds those that are only assumed to be
// ours, and the member that was compared longest ago, as the node's own endpoint may now lead elsewhere.
func (p *pool) toCompare() []*backend {
	routine := p.now >= p.comparison.routineAt
	backends := p.where(func(b *backend) bool {
		if b.isOutsider() {
			rested := p.now.Sub(b.membership.since) >= max(outsiderRecheck, p.budget.Cycle(20))
			return routine && slices.Contains(p.comparison.own, b.address) || rested && p.showsRunning(b)
		}
		return b.awaitsComparison()
	})
	if len(backends) == 0 && !routine {
		return nil
	}
	var oldest *backend
	for _, b := range p.where(func(b *backend) bool { return b.inUse() && !slices.Contains(backends, b) }) {
		if !b.proven() {
			backends = append(backends, b)
		} else if oldest == nil || b.membership.since < oldest.membership.since {
			oldest = b
		}
	}
	if oldest != nil && (routine || p.now.Sub(oldest.membership.since) >= routinePeriod) {
		backends = append(backends, oldest)
	}
	return backends
}

// ownEndpoints returns the addresses that say which cluster is this node's: kubelet's server, and then the
// seeds. Past our hook, a VIP's address may still lead to kube-proxy or to the old load balancer.
func (p *pool) ownEndpoints() []netip.AddrPort {
	seeds := filter(p.named[model.SourceSeed], func(a netip.AddrPort) bool { return !p.isSuspect(a) })
	own := slices.Concat(filter(p.comparison.own, func(a netip.AddrPort) bool { return !p.isSuspect(a) }), filter(p.comparison.own, p.isSuspect), seeds)
	return filter(own, p.leadsOut)
}

// leadsOut is false for a loopback VIP, unless a balancer on this machine listens there too.
func (p *pool) leadsOut(a netip.AddrPort) bool {
	return !p.isVIP(a) || !a.Addr().IsLoopback() || p.adoption.recall(model.Endpoint{Address: a}).Adopted
}

// isSuspect is true for a backend that may have been rebuilt while it was away. Unless kubelet has
// no other server, it must not overrule two servers that agree, or one that has worked all along.
func (p *pool) isSuspect(address netip.AddrPort) bool {
	b := p.find(address)
	if b == nil || !b.served() || b.admitted() {
		return b != nil && b.isOutsider()
	}
	return b.isOutsider() || p.sureOfServersInUse()
}

// sureOfServersInUse is false while all that the node has is one server that came back, with nothing to compare it with.
func (p *pool) sureOfServersInUse() bool {
	allAlong := func(b *backend) bool { return b.proven() || b.inUse() && b.health.SetAt() == 0 }
	return p.some(allAlong) || p.countServers(func(b *backend) bool { return b.inUse() && !p.mayBeBalancer(b) }) > 1
}

// references are the node's own endpoints, and then the surest backend.
func (p *pool) references() (references []netip.AddrPort) {
	add := func(room int, candidates ...[]netip.AddrPort) {
		for _, a := range slices.Concat(candidates...) {
			if b := p.find(a); room > 0 && (b == nil || !b.unreachable() && (b.health.State() != health.Failed || b.isOutsider() || b.works())) && !slices.Contains(references, a) {
				references, room = append(references, a), room-1
			}
		}
	}
	returned := p.where(func(b *backend) bool { return b.served() && b.works() })
	add(maxReferences, p.ownEndpoints())
	add(1, addresses(p.where((*backend).proven)), addresses(p.where((*backend).inUse)), addresses(returned))
	return references
}

func (p *pool) compared(e model.Compared) {
	c, own := &p.comparison, p.ownEndpoints()
	c.state, c.ended, c.next, c.reference = quiet, p.now, 0, e.Reference
	c.routineAt = p.now.Add(compareEvery + time.Duration(p.random.Int64N(int64(compareEvery))))
	if len(own) > 0 && own[0] != e.Reference { // the surest one may answer soon, and say otherwise
		c.routineAt = min(c.routineAt, p.now.Add(max(compareAgainAfter, p.budget.Cycle(10))))
	}

	matched := assumed
	if reference := p.find(e.Reference); slices.Contains(own, e.Reference) || reference != nil && reference.proven() {
		matched = member
	}
	sure := matched == member || p.sureOfServersInUse()
	for _, address := range e.Comparison.Backends {
		switch b := p.find(address); {
		case b == nil || !b.isOutsider() && b.health.SetAt() > e.Comparison.Began: // it may have been restarting
		case slices.Contains(e.Same, address):
			b.admitAs(matched, e.Comparison.Began)
		case slices.Contains(e.Different, address) && sure:
			p.foundOutsider(b, e)
		case b.isOutsider():
			b.membership.stayOutsider(p.now)
		case !e.Reference.IsValid() && p.mayAssume(b):
			b.admitAs(assumed, e.Comparison.Began) // with nothing to compare it with, the cluster's word has to do
		default:
			c.next = p.now.Add(max(routinePeriod, p.budget.Cycle(len(p.backends))))
		}
	}
}

// mayAssume reports whether a backend may be used although nothing could be compared with it.
// A new seed that rejects the agent's credentials will do only on a node that knows no other server.
func (p *pool) mayAssume(b *backend) bool {
	return b.served() || p.isListed(b) || slices.Contains(b.origin.sources, model.SourceSeed) && (!b.unauthorized() || !p.some((*backend).served))
}

// foundOutsider also doubts whatever was taken to be of one cluster with a backend that was in use.
func (p *pool) foundOutsider(b *backend, e model.Compared) {
	if b.admitted() {
		for _, other := range p.backends {
			other.doubtMembership(e.Comparison.Began)
		}
		p.relay.reset()
	}
	b.becomeOutsider(fmt.Sprintf("its live data differs from that of %s", e.Reference), e.Reference, p.now)
	p.mergeSources()
}
