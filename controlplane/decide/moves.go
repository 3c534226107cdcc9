package decide

import (
	"github.com/apivip/apivip/controlplane/decide/eviction"
	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/decide/moves"
	"github.com/apivip/apivip/controlplane/decide/requests"
	"github.com/apivip/apivip/controlplane/model"
)

// move returns the cuts that apivip chooses to make while no server has failed or is drained.
func (c *Core) move(routes routes, adoptions []model.Adoption) []model.MoveOrder {
	p := c.apiservers
	emptied := p.where(func(b *backend) bool {
		return b.health.Worst().Fault == health.Stopping || b.eviction.State() == eviction.Done && !p.dryRun()
	})
	view := moves.View{
		Now: p.now, Routes: routes, Adoptions: adoptions, Emptied: addresses(emptied),
		DryRun: p.dryRun(), Blind: p.isBlind(), Calm: p.shared.calm(p.now), Steady: p.steady(routes),
		RebalanceAfter: p.settings.RebalanceAfter, Uptime: p.now.Sub(p.started), SamplePeriod: requests.Period(p.budget.Nodes()),
		Budget: &p.budget, Random: p.random, WakeAt: p.wakeAt, Redial: p.redial,
		Recheck: func(due model.Instant) bool { return p.recheck(routes, due) },
		PassedSince: func(t model.Instant) bool {
			return p.some(func(b *backend) bool {
				return routes.have(b) && b.passing() && !b.schedule.Readyz().Out && b.schedule.Readyz().Began >= t
			})
		},
	}
	if p.settings.PreferZone && !c.zoneHeard {
		view.RebalanceAfter = 0
	}
	orders, probes := c.mover.Step(&view)
	p.out.probes = append(p.out.probes, probes...)
	return orders
}

// recheck reports whether that time has come and every backend in use has been probed since. It asks
// for the probes that are missing, as a worker's last probe may be a minute old. A quorum read
// would not do here: a read that hangs looks like a failure of all backends, and holds up evictions.
func (p *pool) recheck(routes routes, due model.Instant) (done bool) {
	if p.now < due {
		p.wakeAt(due)
		return false
	}
	unvisited := func(b *backend) bool { return b.health.SetAt() != 0 && !b.visited() }
	stale := p.where(func(b *backend) bool { return routes.have(b) && (b.schedule.Readyz().Ended < due || unvisited(b)) })
	for _, b := range stale {
		switch {
		case b.schedule.Readyz().Out:
		case unvisited(b):
			b.schedule.VisitSoon(p.now)
		default:
			b.schedule.ReadyzSoon(p.now)
		}
	}
	return len(stale) == 0
}

// redial reports whether a server on another machine has answered since that time, and asks for the dials that are missing.
func (p *pool) redial(after model.Instant, ipv4 bool) (answered bool) {
	for _, b := range p.where(func(b *backend) bool { return b.served() && !b.isOutsider() && !p.isHere(b) && b.ipv4() == ipv4 }) {
		answered = answered || b.silence.lastAnswer >= after && !b.silence.test.Failing()
		if b.schedule.Dial().Began < after {
			p.dialSoon(b, p.now)
		}
	}
	return answered
}

// balancerChecked seeks a witness against a load balancer that has failed its check.
func (c *Core) balancerChecked(e model.Probed) {
	p := c.apiservers
	failingSince := c.mover.BalancerChecked(e, p.trusts(e), p.budget.Gap(), p.now)
	for _, b := range p.where(func(b *backend) bool { return b.passing() && b.schedule.Readyz().Began < failingSince }) {
		b.schedule.ReadyzSoon(p.now)
	}
}

// steady reports whether all is well enough to disturb a connection that works.
func (p *pool) steady(routes routes) bool {
	return p.shared.calm(p.now) && !p.lossy() && !p.some(func(b *backend) bool { return p.troubled(b, routes) })
}

// troubled reports whether a backend is a reason to leave all connections where they are.
func (p *pool) troubled(b *backend, routes routes) bool {
	switch b.status.state {
	case model.Active:
		return !b.passing() || b.probes.failures.Failing() || b.entrance.test.Failing() || b.outages.since(p.now.Add(-flapLasts), 2)
	case model.Down: // unless the cluster has given it up, or it is only a second address
		expected := b.listed() || b.namedBy(model.SourceNode)
		return b.served() && !b.isOutsider() && expected && p.preferred(b) == nil
	case model.Draining:
		return b.eviction.Possible() && b.served() || routes.have(b)
	default:
		return routes.have(b)
	}
}
