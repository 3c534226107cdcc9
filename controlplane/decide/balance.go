package decide

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A server that returns gets no clients by itself, as they keep their connections for days.
// The kernel knows each process's home. This says when to send connections there: after a
// server has been gained, and once nothing has changed or failed for a while.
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
	due     model.Instant    // while resting or moving
	passes  int              // since the last gain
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
		steered = append(append(steered, route.Node...), route.Pods...)
		steered = slices.DeleteFunc(steered, func(a netip.AddrPort) bool { return slices.Contains(route.Distant, a) })
	}
	switch isNew := func(a netip.AddrPort) bool { return !slices.Contains(b.steered, a) }; {
	case len(steered) > len(b.steered) || slices.ContainsFunc(steered, isNew) || distant > b.distant:
		b.becomeUneven()
	case !slices.Equal(steered, b.steered):
		b.interrupt()
	}
	b.steered, b.distant = steered, distant
}

func (b *balance) ended(e model.Rebalanced, now model.Instant) {
	if b.state != moving || e.Order.Due != b.due {
		return
	}
	if b.passes++; e.Even || b.passes == balancePasses {
		b.state = even
		return
	}
	b.becomeResting(now.Add(time.Duration(b.passes) * balanceRecheck))
}

// outages are when a backend last went down, and the time before.
type outages struct{ last, before model.Instant }

func (o *outages) note(now model.Instant) { o.last, o.before = now, o.last }

func (o *outages) flapping(now model.Instant) bool {
	return o.before != 0 && now.Sub(o.before) < flapLasts
}

func (p *pool) rebalance() {
	b := &p.balance
	if p.id.Extra() || p.settings.RebalanceAfter == 0 || p.dryRun() || p.settings.PreferZone && !p.zone.heard {
		b.becomeUneven()
		return
	}
	if b.follow(p.plan.Routes); b.state == even {
		return
	}
	if !p.shared.calm(p.now) || p.losses.lossy(p.now) || p.some(p.troubled) {
		b.interrupt()
		return
	}
	if b.state == uneven {
		b.becomeResting(p.now.Add(p.settings.RebalanceAfter + time.Duration(p.random.Int64N(int64(p.budget.all(balancePerAgent))))))
	}
	if p.now < b.due {
		p.wakeAt(b.due)
		return
	}
	// A worker's last probe may be a minute old. A quorum read would not do here: one that
	// hangs passes for a failure of all backends, and holds up evictions.
	unchecked := p.where(func(o *backend) bool { return p.routed(o) && o.schedule.lastReadyz < b.due })
	for _, o := range unchecked {
		if !o.schedule.readyzOut {
			o.schedule.readyzSoon(p.now)
		}
	}
	if len(unchecked) == 0 {
		b.state, p.plan.Rebalance = moving, model.Rebalance{Due: b.due}
	}
}

// troubled reports whether a backend is a reason to leave all connections where they are.
func (p *pool) troubled(b *backend) bool {
	switch b.status.state {
	case model.Active:
		return !b.passing() || b.probes.failures.Failing() || b.outages.flapping(p.now)
	case model.Down: // unless the cluster has given it up, or it is only a second address
		expected := b.listed() || slices.Contains(b.origin.sources, model.SourceNode)
		return b.served() && expected && p.preferred(b) == nil
	case model.Draining:
		return b.eviction.possible() && b.served() || p.routed(b)
	default:
		return p.routed(b)
	}
}
