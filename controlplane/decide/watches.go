package decide

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// watches has the agent's own. It watches the heartbeats through two backends, since a
// watch on a broken one is silent.
type watches struct {
	via     [2]netip.AddrPort
	up      [2]bool       // whether the heartbeats' watch is established there
	lost    model.Instant // when one of those was last lost or moved
	sources model.Reading

	firstVia  model.Instant // since when there has been a backend to ask
	attempted bool          // a first watch of the heartbeats is established, or has failed
	expected  bool          // there have been heartbeats
	deafSince model.Instant // zero while some are heard
}

func (p *pool) watching(e model.Watching) {
	if e.Source == model.SourceNode {
		p.relay.nodesWatched(e.Up, p.now)
		return
	}
	w := &p.watches
	if w.via[e.Slot] == e.Via {
		w.attempted = true
		if w.up[e.Slot] && !e.Up {
			w.lost = p.now
		}
		w.up[e.Slot] = e.Up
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
			w.up[i], w.lost = false, p.now
		}
	}
	p.chooseReading()
	p.plan.Watches = model.Watches{Via: w.via, Heartbeats: p.heartbeatSpreads(), Sources: w.sources, Spread: p.budget.spread()}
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

// heartbeatSpreads restores one watch at a time, and the last one soonest.
func (p *pool) heartbeatSpreads() [2]time.Duration {
	w, usual := &p.watches, p.budget.heartbeatSpread()
	switch {
	case !w.expected:
		return [2]time.Duration{p.budget.spread(), p.budget.spread()}
	case !w.up[0] && !w.up[1]:
		return [2]time.Duration{min(usual, lastWatchWithin), 2 * usual}
	}
	return [2]time.Duration{usual, usual}
}

// watchesPaidAt is the end of the turns that a lost watch of the heartbeats costs: one
// for a list and one for the watch.
func (p *pool) watchesPaidAt() model.Instant {
	if p.kind.follows() {
		return p.apiservers.watchesPaidAt()
	}
	if w := &p.watches; w.expected && w.lost != 0 {
		return w.lost.Add(2 * p.budget.gap())
	}
	return 0
}

func (p *pool) warnOfDeafness() {
	w := &p.watches
	watching := w.up[0] || w.up[1]
	if !w.expected || watching && len(p.relay.heard) > 0 {
		w.deafSince = 0
		return
	}
	if w.deafSince = cmp.Or(w.deafSince, p.now); p.now.Sub(w.deafSince) < lastWatchWithin {
		return
	}
	if !watching {
		p.warn("heartbeats-unheard",
			"no watch of the heartbeats is established, so this node is slow to notice a failed apiserver or a drain",
			"retrying; check that the apiservers are up and that this node can reach them")
	} else if p.now.Sub(p.started) >= heartbeatLasts { // until then, a clock that is wrong could make them all look old
		p.warn("heartbeats-unheard",
			"no heartbeat is being renewed, so this node is slow to notice a failed apiserver",
			"check the agents on the control plane; if you have removed them, delete their Leases in apivip-system and restart this agent")
	}
}

// pickWatches keeps them on good backends. An apiserver without etcd holds a watch open
// and says nothing, so a watch cannot be left to notice by itself. It is moved only to a
// better place, as a move costs a list.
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
		first := p.keepOrPick(w.via[0], good.backends, w.via[1])
		others := filter(good.backends, func(b *backend) bool { return !first.server.has(b) })
		w.via[0] = first.address
		if len(others) > 0 {
			w.via[1] = p.keepOrPick(w.via[1], others, netip.AddrPort{}).address
		} else if w.via[1] == w.via[0] {
			w.via[1] = netip.AddrPort{}
		}
	}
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

// fallbackEndpoint is a way to the API when no backend works: a seed that is a VIP on this
// node may still lead somewhere past our hook, to kube-proxy or to the old load
// balancer.
func (p *pool) fallbackEndpoint() netip.AddrPort {
	for _, seed := range p.named[model.SourceSeed] {
		if p.isVIP(seed) && !seed.Addr().IsLoopback() {
			return seed
		}
	}
	return netip.AddrPort{}
}
