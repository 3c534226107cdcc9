package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// pickWatches keeps the agent's own watches on good backends. An apiserver
// without etcd holds a watch open and says nothing, so a watch cannot be left to
// notice by itself. It is moved only to a better place, as a move costs a list.
func (c *poolCore) pickWatches() {
	good := best(c.backends)
	switch {
	case !c.settled: // wait for more to choose from, or all agents would pick the fastest
	case good.tier > tierRecovering:
		if door := c.door(); door.IsValid() {
			c.via = [2]netip.AddrPort{door}
		}
	default:
		first := c.keepOrPick(c.via[0], good.backends, c.via[1])
		others := filter(good.backends, func(b *backend) bool { return !sameMachine(b, first) })
		c.via[0] = first.address
		if len(others) > 0 {
			c.via[1] = c.keepOrPick(c.via[1], others, netip.AddrPort{}).address
		} else if c.via[1] == c.via[0] {
			c.via[1] = netip.AddrPort{}
		}
	}
	c.plan.Watches = model.Watches{Via: c.via, Spread: c.budget.spread()}
}

// keepOrPick returns the current backend if it is among the candidates, or else
// a random one, which is not the one to spare unless there is no other.
func (c *poolCore) keepOrPick(current netip.AddrPort, candidates []*backend, spare netip.AddrPort) *backend {
	if i := slices.Index(addresses(candidates), current); i >= 0 {
		return candidates[i]
	}
	if others := filter(candidates, func(b *backend) bool { return b.address != spare }); len(others) > 0 {
		candidates = others
	}
	return candidates[c.random.IntN(len(candidates))]
}

// door is a way to the API when no backend works: a seed that is a VIP on this
// node may still lead somewhere past our hook, to kube-proxy or to the old load
// balancer.
func (c *poolCore) door() netip.AddrPort {
	for _, seed := range c.voices.addresses[model.SourceSeed] {
		if c.isVIP(seed) && !seed.Addr().IsLoopback() {
			return seed
		}
	}
	return netip.AddrPort{}
}
