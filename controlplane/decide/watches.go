package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// watches has the backends that the agent's own watches go through.
type watches struct{ via [2]netip.AddrPort }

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
		others := filter(good.backends, func(b *backend) bool { return !sameMachine(b, first) })
		w.via[0] = first.address
		if len(others) > 0 {
			w.via[1] = p.keepOrPick(w.via[1], others, netip.AddrPort{}).address
		} else if w.via[1] == w.via[0] {
			w.via[1] = netip.AddrPort{}
		}
	}
	p.plan.Watches = model.Watches{Via: w.via, Spread: p.budget.spread()}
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
