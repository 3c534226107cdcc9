package decide

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide/eviction"
	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/model"
)

// A server that returns gets no clients by itself, as they keep their connections for days.
// This says when to move some there: after a server has been gained, and once nothing has
// changed or failed for a while. surplus.go says which.
//
//	even -- a gain --> uneven -- all is well --> resting -- its time, all pass ---> moving
//	                      ^------ trouble, or a change ------'------------------------'
//
// A pass that found nothing to move makes it even. Any other is checked by a further one.
type balanceState int

const (
	even balanceState = iota
	uneven
	resting
	moving
)

type balance struct {
	state   balanceState
	steered []netip.AddrPort // where dials went at the last step,
	distant int              // and how many backends they avoided
	due     model.Instant    // while resting
	order   model.MoveOrder  // while moving
	passes  int              // since the last gain

	// loads estimates how many of all nodes' connections each backend has, where 1 is an even
	// share. All nodes see the same servers come and go, so they reach the same figures.
	loads  map[netip.AddrPort]float64
	evenAt model.Instant
}

func (b *balance) becomeUneven() { b.state, b.passes = uneven, 0 }

func (b *balance) becomeResting(until model.Instant) { b.state, b.due = resting, until }

func (b *balance) interrupt() { b.state = min(b.state, uneven) }

func (b *balance) follow(routes []model.Route) {
	var (
		steered []netip.AddrPort
		distant int
	)
	for _, route := range routes {
		distant += len(route.Distant)
		for _, address := range slices.Concat(route.Node, route.Pods) {
			if !slices.Contains(route.Distant, address) && !slices.Contains(steered, address) {
				steered = append(steered, address)
			}
		}
	}
	switch isNew := func(a netip.AddrPort) bool { return !slices.Contains(b.steered, a) }; {
	case slices.ContainsFunc(steered, isNew) || distant > b.distant:
		b.becomeUneven()
	case !slices.Equal(steered, b.steered):
		b.interrupt()
	}
	b.steered, b.distant = steered, distant
}

func (b *balance) assumeEven(now model.Instant) {
	b.loads, b.evenAt = map[netip.AddrPort]float64{}, now
	for _, address := range b.steered {
		b.loads[address] = 1
	}
}

// scatter shares out the load of a backend that has lost its connections.
func (b *balance) scatter(lost netip.AddrPort) {
	heirs := filter(b.steered, func(a netip.AddrPort) bool { return a.Addr().Is4() == lost.Addr().Is4() })
	if b.loads[lost] == 0 || len(heirs) == 0 || slices.Contains(heirs, lost) {
		return
	}
	for _, heir := range heirs {
		b.loads[heir] += b.loads[lost] / float64(len(heirs))
	}
	delete(b.loads, lost)
}

func (b *balance) moved(e model.Moved, now model.Instant) {
	if b.state != moving || e.Order != b.order {
		return
	}
	b.passes++
	lastPass := e.Finished && e.Sockets == 0 || b.passes == balancePasses
	if e.Finished || lastPass {
		b.assumeEven(now)
	}
	if lastPass {
		b.state = even
		return
	}
	b.becomeResting(now.Add(time.Duration(b.passes) * moveRetry))
}

// outages are when a backend last went down, and the time before.
type outages struct{ last, before model.Instant }

func (o *outages) note(now model.Instant) { o.last, o.before = now, o.last }

func (o *outages) flapping(now model.Instant) bool {
	return o.before != 0 && now.Sub(o.before) < flapLasts
}

func (p *pool) followLoads() {
	b := &p.balance
	if b.follow(p.plan.Routes); len(b.loads) == 0 || p.now.Sub(p.started) < serversFoundWithin {
		b.assumeEven(p.now) // servers that an agent is only finding have not been away
	}
	for _, o := range p.backends {
		if o.health.Worst().Fault == health.Stopping || o.eviction.State() == eviction.Done && !p.dryRun() {
			b.scatter(o.address)
		}
	}
}

func (p *pool) rebalance() {
	b := &p.balance
	p.followLoads()
	switch {
	case p.settings.RebalanceAfter == 0 || p.dryRun() || p.settings.PreferZone && !p.zone.heard:
		b.becomeUneven()
	case b.state == even:
	case !p.steady():
		b.interrupt()
	case b.state == uneven:
		b.becomeResting(p.now.Add(p.settings.RebalanceAfter + time.Duration(p.random.Int64N(int64(p.budget.All(balancePerAgent))))))
		p.wakeAt(b.due)
	case b.state == resting && p.probedSince(b.due):
		b.state, b.order = moving, model.MoveOrder{Purpose: model.Balance, Spread: p.budget.Jitter(), Deadline: p.passDeadline(), Seed: uint64(b.evenAt)}
	}
	if b.state == moving {
		p.plan.Moves = append(p.plan.Moves, b.order)
	}
}
