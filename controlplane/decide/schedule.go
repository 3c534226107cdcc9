package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/model"
)

// probeNow asks for whichever probe suits the backend.
func (b *backend) probeNow(now model.Instant) {
	if b.unreachable() {
		b.schedule.Want(model.Dial, now)
	} else {
		b.schedule.Want(model.Readyz, now)
	}
}

func (p *pool) hurryOthers(b *backend) {
	for _, other := range p.backends {
		if other != b && other.passing() {
			other.schedule.ReadyzSoon(p.now)
		}
	}
}

func (p *pool) order(b *backend, check model.Check, timeout time.Duration) {
	b.schedule.Begin(check, p.now)
	anonymous := !b.membership.vouched && (check == model.Readyz || check == model.Quorum)
	p.out.probes = append(p.out.probes, model.Probe{Pool: p.id, Backend: b.address, Check: check, Began: p.now, Timeout: timeout, Anonymous: anonymous})
}

// probe orders the routine probes. It also takes the time since which some other request has
// been waiting, or zero, and reports whether that request may go now.
func (p *pool) probe(spareWanted model.Instant) (spareGiven bool) {
	p.tryUnready()
	spareDue := p.spareDue(spareWanted)
	var (
		next    *backend
		nextDue model.Instant
	)
	for _, b := range p.backends {
		if b.isOutsider() {
			continue
		}
		p.orderDial(b)
		if b.schedule.Readyz().Out || b.unreachable() {
			continue
		}
		// A new agent's first probes need no slot, and neither do the probes of the local apiserver.
		switch due, local := p.readyzDue(b), p.isLocal(b); {
		case b.schedule.Readyz().Ended == 0 && p.justStarted(), local && p.now >= due:
			p.order(b, model.Readyz, readyzTimeout)
		case local:
			p.wakeAt(due)
		case p.doesWithout(b) && spareDue != 0 && spareDue <= p.now: // otherwise a failed backend's probes would take every free slot
		case next == nil || due < nextDue:
			next, nextDue = b, due
		}
	}
	spareGiven = p.giveSpareSlot(spareDue, nextDue, next != nil)
	// The backend that has waited longest gets this agent's next slot.
	switch slot := p.nextSlot(nextDue); {
	case next == nil:
	case p.now < slot:
		p.wakeAt(slot)
	default:
		p.budget.Spend(p.now)
		p.order(next, model.Readyz, readyzTimeout)
		p.wakeAt(p.budget.Slot(p.now)) // another may be waiting
	}
	if p.some(func(b *backend) bool { return b.schedule.Busy() }) {
		p.watchForStall()
	}
	p.testForFreeze()
	return spareGiven
}

func (p *pool) readyzDue(b *backend) model.Instant {
	s := &b.schedule
	if !b.membership.vouched && s.Readyz().Ended != 0 {
		return s.Readyz().Ended.Add(max(unvouchedPeriod, p.budget.Cycle(10*len(p.backends))))
	}
	if f := b.probes.failures; f.NeedsRetry() && s.Readyz().Began < f.WitnessedAt() {
		return p.started // it goes before all others, while its witness is fresh
	}
	due := s.Readyz().Ended.Add(p.readyzPeriod(b))
	if s.Readyz().Wanted != 0 && (s.Readyz().Ended == 0 || s.Readyz().Wanted < due) {
		return s.Readyz().Wanted
	}
	return due
}

func (p *pool) readyzPeriod(b *backend) time.Duration {
	switch {
	case p.isLocal(b):
		return urgentPeriod
	case b.healthy() && !b.probes.failures.Failing():
		slots := len(p.where(func(o *backend) bool { return o.membership.vouched && !o.unreachable() }))
		if b.schedule.Readyz().Ended < p.startsOverAt() {
			slots++
		}
		period := max(routinePeriod, p.budget.Pause(slots))
		if b.server.report.saysReady(p.now) {
			// An apiserver closes a connection that has had no request for 90 s.
			period = max(period, min(period*reportedSlowdown, model.HeartbeatPeriod))
		}
		return period
	case p.doesWithout(b):
		return closePeriod
	}
	return urgentPeriod
}

func (p *pool) doesWithout(b *backend) bool {
	return b.health.State() >= health.Failed && p.some((*backend).passing)
}

func (p *pool) orderDial(b *backend) {
	due := p.dialDue(b)
	if due == 0 || p.now < due {
		p.wakeAt(due)
		return
	}
	timeout := max(dialTimeout, 4*b.silence.roundTrip)
	if b.health.Fault(health.ByProbe) == health.Silent {
		timeout = max(timeout, readyzTimeout) // a link that has grown slow must not keep it out for good
	}
	p.order(b, model.Dial, timeout)
	if b.schedule.Burst() < dialsForSilence {
		p.wakeAt(p.dialDue(b))
	}
}

// dialDue returns when to dial a backend, or zero if no dial is wanted.
func (p *pool) dialDue(b *backend) model.Instant {
	s := &b.schedule
	switch {
	case !b.membership.vouched && b.unreachable():
		return s.Dial().Began.Add(p.budget.DialPause(unvouchedPeriod))
	case s.Dial().Wanted != 0:
		return s.Dial().Wanted
	case s.Burst() > 0 && s.Burst() < dialsForSilence:
		return s.Dial().Began.Add(max(dialSpacing, b.silence.roundTrip))
	case !b.unreachable() && s.Dial().Began < b.vouchedFrom():
		return b.vouchedFrom()
	case b.unreachable() || b.silence.test.Failing():
		if b.status.state != model.Active && p.some((*backend).passing) {
			return s.Dial().Began.Add(p.budget.DialPause(routinePeriod))
		}
	case p.isHere(b) || !b.membership.vouched || !p.some(func(o *backend) bool { return o.silence.needsWitness() && o != b }):
		return 0
	}
	return s.Dial().Began.Add(p.budget.DialPause(urgentPeriod))
}
