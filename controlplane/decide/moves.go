package decide

import (
	"github.com/apivip/apivip/controlplane/decide/eviction"
	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/decide/moves"
	"github.com/apivip/apivip/controlplane/model"
)

// move returns the cuts that apivip chooses to make while no server has failed or is drained.
func (c *Core) move(routes routes, adoptions []model.Adoption) []model.MoveOrder {
	p := c.apiservers
	view := moves.View{
		Now: p.now, Routes: routes, Adoptions: adoptions, DryRun: p.dryRun(), Calm: p.shared.calm(p.now), Steady: p.steady(routes),
		RebalanceAfter: p.settings.RebalanceAfter, Uptime: p.now.Sub(p.started), SamplePeriod: p.routineSamplePeriod(),
	}
	if p.settings.PreferZone && !c.zone.heard {
		view.RebalanceAfter = 0
	}
	view.Backends = each(p.backends, func(b *backend) moves.Backend {
		return moves.Backend{
			Address: b.address, Routed: routes.have(b),
			Emptied: b.health.Worst().Fault == health.Stopping || b.eviction.State() == eviction.Done && !view.DryRun,
			Passing: b.passing(), Probing: b.schedule.Readyz().Out, ProbeBegan: b.schedule.Readyz().Began, ProbeEnded: b.schedule.Readyz().Ended,
		}
	})

	orders := c.mover.Step(view)
	p.out.probes = append(p.out.probes, orders.Probes...)
	for _, address := range orders.Recheck {
		p.find(address).schedule.ReadyzSoon(p.now)
	}
	p.wakeAt(orders.Wake)
	return orders.Moves
}

// balancerChecked seeks a witness against a load balancer that has failed its check.
func (c *Core) balancerChecked(e model.Probed) {
	p := c.apiservers
	failingSince := c.mover.BalancerChecked(e, p.trusts(e), p.now)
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
		return !b.passing() || b.probes.failures.Failing() || b.outages.since(p.now.Add(-flapLasts), 2)
	case model.Down: // unless the cluster has given it up, or it is only a second address
		expected := b.listed() || b.namedBy(model.SourceNode)
		return b.served() && !b.isOutsider() && expected && p.preferred(b) == nil
	case model.Draining:
		return b.eviction.Possible() && b.served() || routes.have(b)
	default:
		return routes.have(b)
	}
}
