package decide

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// watches has the agent's own. It watches the heartbeats through two backends, since a
// watch on a broken one is silent.
type watches struct {
	via     [2]netip.AddrPort
	state   [2]watchState // of the heartbeats' watch through each
	lost    model.Instant // when one of those was last lost or moved
	sources model.Reading

	firstVia  model.Instant // since when there has been a backend to ask
	attempted bool          // a first watch of the heartbeats is established, or has failed
	expected  bool          // there have been heartbeats
	deafSince model.Instant // zero while some are heard
}

// watchState is what a watch of the heartbeats has to do to be established.
//
//	listing ---> established --- it ends ---> dropped
//	   ^              '-------- a move -----> resuming <-- a move --'
//	   '--- a failure or a further move ---------'
type watchState int

const (
	listing watchState = iota
	established
	dropped
	resuming
)

func (w *watches) up(slot int) bool { return w.state[slot] == established }

func (w *watches) moved(slot int, now model.Instant) {
	if was := w.state[slot]; was == established || was == dropped {
		w.state[slot] = resuming
	} else {
		w.state[slot] = listing
	}
	w.lost = now
}

func (p *pool) watching(e model.Watching) {
	if e.Source == model.SourceNode {
		p.relay.nodesWatched(e.Up, p.now)
		return
	}
	w := &p.watches
	if w.via[e.Slot] != e.Via {
		return
	}
	switch w.attempted = true; {
	case e.Up:
		w.state[e.Slot] = established
	case w.up(e.Slot):
		w.state[e.Slot], w.lost = dropped, p.now
	default:
		w.state[e.Slot] = listing
	}
}

// followCluster says how the agent hears from the API.
func (p *pool) followCluster() {
	if p.kind.follows() {
		return
	}
	w, before := &p.watches, p.watches.via
	p.relay.expire(p.now)
	w.expected = w.expected || len(p.claims) > 0
	p.pickWatches()
	if !w.expected {
		w.via[1] = netip.AddrPort{} // one is enough to see the first heartbeat
	}
	for i := range w.via {
		if w.via[i] != before[i] && before[i].IsValid() {
			w.moved(i, p.now)
		}
	}
	p.chooseReading()
	p.plan.Watches = model.Watches{Via: w.via, Heartbeats: p.heartbeatSpreads(), Sources: w.sources, Spread: p.budget.Spread()}
	p.warnOfDeafness()
}

func (p *pool) chooseReading() {
	w := &p.watches
	if w.firstVia == 0 && w.via[0].IsValid() {
		w.firstVia = p.now
	}
	switch waited := w.firstVia != 0 && p.now.Sub(w.firstVia) >= routinePeriod; {
	case p.local.reporter == nil && p.relayed():
		w.sources = model.Relayed
	case p.local.reporter != nil || w.sources != model.NotYet || w.attempted || waited:
		w.sources = model.Watched
	}
}

// heartbeatSpreads keeps to the budget, but for a node that has no watch left.
func (p *pool) heartbeatSpreads() (spreads [2]time.Duration) {
	w := &p.watches
	for slot, state := range w.state {
		switch {
		case !w.expected:
			spreads[slot] = p.budget.Spread()
		case state == resuming || state == established:
			spreads[slot] = p.budget.HeartbeatSpread()
		default:
			spreads[slot] = 2 * p.budget.HeartbeatSpread()
		}
	}
	if w.expected && !w.up(0) && !w.up(1) {
		spreads[0] = min(spreads[0], lastWatchWithin)
	}
	return spreads
}

// watchesPaidAt is the end of the turns that a lost watch of the heartbeats costs: one
// for a list and one for the watch.
func (p *pool) watchesPaidAt() model.Instant {
	if p.kind.follows() {
		return p.apiservers.watchesPaidAt()
	}
	if w := &p.watches; w.expected && w.lost != 0 {
		return w.lost.Add(2 * p.budget.Gap())
	}
	return 0
}

func (p *pool) warnOfDeafness() {
	w := &p.watches
	watching := w.up(0) || w.up(1)
	if !w.expected || watching && len(p.relay.heard) > 0 {
		w.deafSince = 0
		return
	}
	if w.deafSince = cmp.Or(w.deafSince, p.now); p.now.Sub(w.deafSince) < lastWatchWithin {
		return
	}
	if !watching {
		p.warn(problem.HeartbeatsUnheard,
			"no watch of the heartbeats is established, so this node is slow to notice a failed apiserver or a drain")
	} else if p.now.Sub(p.started) >= heartbeatLasts { // until then, a clock that is wrong could make them all look old
		p.warn(problem.HeartbeatsStopped, "no heartbeat is being renewed, so this node is slow to notice a failed apiserver")
	}
}

// pickWatches keeps them on good backends. An apiserver without etcd holds a watch open
// and says nothing, so a watch cannot be left to notice by itself. It is moved only to a
// better place, as a node hears nothing by a watch that is moving.
func (p *pool) pickWatches() {
	w, good := &p.watches, best(p.backends)
	switch {
	case !p.startup.settled: // wait for more to choose from, or all agents would pick the fastest
	case good.tier > tierRecovering:
		if fallback := p.fallbackEndpoint(); fallback.IsValid() {
			w.via = [2]netip.AddrPort{fallback}
		} else if good.tier == tierAnswering && !w.via[0].IsValid() {
			w.via[0] = p.keepOrPick(w.via[0], good.backends, w.via[1]).address
		}
	default:
		first := p.keepOrPick(w.via[0], p.staying(w.via[0], good), w.via[1])
		w.via[0] = first.address
		seconds := good.backends
		if !first.server.drain.on() {
			seconds = p.staying(w.via[1], good)
		}
		// With no other server to go to, or while it is the only watch, the second stays where it is.
		// Nor does it leave the first's side while other agents are still moving their first.
		others := filter(seconds, func(b *backend) bool { return !first.server.has(b) })
		if len(others) > 0 && (w.via[1] != w.via[0] || w.up(0) && p.now >= p.watchesPaidAt()) {
			w.via[1] = p.keepOrPick(w.via[1], others, netip.AddrPort{}).address
		}
	}
}

// staying adds a watch's present backend to the best ones, if it is only draining or
// a second address. Each drain would otherwise cost the nodes their news of its end.
func (p *pool) staying(current netip.AddrPort, good choice) []*backend {
	if b := p.find(current); b != nil && b.tier() == tierSpare && !p.mayBeBalancer(b) {
		return append([]*backend{b}, good.backends...)
	}
	return good.backends
}

// keepOrPick returns the current backend if it is among the candidates, or else
// a random one, which is not the one to spare unless there is no other.
func (p *pool) keepOrPick(current netip.AddrPort, candidates []*backend, spare netip.AddrPort) *backend {
	if i := slices.Index(addresses(candidates), current); i >= 0 {
		return candidates[i]
	}
	if others := filter(candidates, func(b *backend) bool { return b.address != spare }); len(others) > 0 {
		candidates = others
	}
	return candidates[p.random.IntN(len(candidates))]
}

// fallbackEndpoint is a way to the API when no backend works. Only the node's own endpoint will
// do: in a copy of a cluster, the seeds and the address that kube-proxy dials may lead to the original.
func (p *pool) fallbackEndpoint() netip.AddrPort {
	own := filter(p.ownEndpoints(), func(a netip.AddrPort) bool {
		return slices.Contains(p.comparison.own, a) || p.isVIP(a) && (!slices.ContainsFunc(p.comparison.own, p.leadsOut) || a == p.comparison.reference)
	})
	if len(own) == 0 {
		return netip.AddrPort{}
	}
	return own[max(0, slices.Index(own, p.comparison.reference))]
}
