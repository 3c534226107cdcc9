package decide

import (
	"net/netip"

	"github.com/apivip/apivip/controlplane/decide/relay"
	"github.com/apivip/apivip/controlplane/decide/watches"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

func (c *cluster) watching(e model.Watching) {
	now := c.pool.now
	if e.Source == model.SourceNode {
		c.relay.NodesWatched(e.Up, now)
		return
	}
	c.watches.Watching(e, now)
	if e.Source == model.SourceHeartbeat && e.Up {
		c.replayUntil = now.Add(replayLasts)
	}
}

// watch returns how the agent should hear from the API, and makes room for that in the rate limit.
func (c *cluster) watch(fallback func() netip.AddrPort) model.Watches {
	p := c.pool
	c.relay.Expire(p.now)
	plan := c.watches.Step(watches.View{
		Now: p.now, Choices: c.watchChoices(fallback), Reports: p.reports,
		Claimed: len(c.claims) > 0, Heard: c.relay.HearsAny(), Relayed: c.relay.Suffices(len(c.nodes)),
	})
	p.budget.Hold(c.watches.PaidAt())
	p.reading = plan.Sources
	c.warnOfDeafness()
	return plan
}

func (c *cluster) watchChoices(fallback func() netip.AddrPort) (choices watches.Choices) {
	p := c.pool
	if !p.startup.settled {
		return choices // wait for more to choose from, or all agents would pick the fastest
	}
	good := best(p.backends)
	if good.tier <= tierRecovering {
		spare := p.where(func(b *backend) bool { return b.tier() == tierSpare && !p.mayBeBalancer(b) })
		return watches.Choices{Good: each(good.backends, (*backend).forWatches), Spare: each(spare, (*backend).forWatches)}
	}
	choices.Fallback = fallback()
	if good.tier == tierAnswering {
		choices.Answering = each(good.backends, (*backend).forWatches)
	}
	return choices
}

func (b *backend) forWatches() watches.Backend {
	return watches.Backend{Address: b.address, Node: b.server.name, Drained: b.server.drain.on()}
}

func (c *cluster) warnOfDeafness() {
	switch p := c.pool; {
	case !c.watches.Deaf(p.now):
	case !c.watches.Up():
		p.warn(problem.HeartbeatsUnheard,
			"no watch of the heartbeats is established, so this node is slow to notice a failed apiserver or a drain")
	case p.now.Sub(p.started) >= relay.HeartbeatLasts: // until then, a clock that is wrong could make them all look old
		p.warn(problem.HeartbeatsStopped, "no heartbeat is being renewed, so this node is slow to notice a failed apiserver")
	}
}
