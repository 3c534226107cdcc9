package decide

import (
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// move orders the cuts that apivip chooses to make, while no server has failed or is drained.
func (p *pool) move() {
	if p.id.Extra() {
		return
	}
	p.moveEarly()
	p.rebalance()
	p.moveBack()
	p.plan.AnyServer = p.evidenceOfAll()
}

func (p *pool) moved(e model.Moved) {
	p.early.moved(e, p.now)
	p.balance.moved(e, p.now)
	p.handBack.moved(e)
}

// steady reports whether all is well enough to disturb a connection that works.
func (p *pool) steady() bool {
	return p.shared.calm(p.now) && !p.losses.lossy(p.now) && !p.some(p.troubled)
}

// troubled reports whether a backend is a reason to leave all connections where they are.
func (p *pool) troubled(b *backend) bool {
	switch b.status.state {
	case model.Active:
		return !b.passing() || b.probes.failures.Failing() || b.outages.flapping(p.now)
	case model.Down: // unless the cluster has given it up, or it is only a second address
		expected := b.listed() || slices.Contains(b.origin.sources, model.SourceNode)
		return b.served() && !b.isOutsider() && expected && p.preferred(b) == nil
	case model.Draining:
		return b.eviction.Possible() && b.served() || p.routed(b)
	default:
		return p.routed(b)
	}
}

// probedSince reports whether that time has come and every backend in use has been probed since,
// and asks for the probes that are missing. A worker's last probe may be a minute old. A quorum read
// would not do here: one that hangs passes for a failure of all backends, and holds up evictions.
func (p *pool) probedSince(due model.Instant) bool {
	if p.now < due {
		p.wakeAt(due)
		return false
	}
	unchecked := p.where(func(b *backend) bool { return p.routed(b) && b.schedule.lastReadyz < due })
	for _, b := range unchecked {
		if !b.schedule.readyzOut {
			b.schedule.readyzSoon(p.now)
		}
	}
	return len(unchecked) == 0
}

// passDeadline is the end of a pass that begins now.
func (p *pool) passDeadline() model.Instant {
	return p.now.Add(samplesPerPass * p.routineSamplePeriod())
}
