package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/model"
)

// schedule is when a backend was last probed, and when it should be next. A wanted time is
// zero unless a probe of that kind is wanted sooner than routine.
type schedule struct {
	out int // how many probes of any kind are under way

	readyzOut    bool
	readyzBegan  model.Instant
	lastReadyz   model.Instant // when it ended
	readyzWanted model.Instant
	lastHurried  model.Instant

	readOut    bool
	lastRead   model.Instant // when it ended
	readPassed bool

	handshakeOut bool

	lastDial   model.Instant // when it began
	dialWanted model.Instant
	burst      int // dials since the last answer
}

func (s *schedule) readyzAt(t model.Instant) { s.readyzWanted = t }

// lookAfresh makes the next /readyz count as the first.
func (s *schedule) lookAfresh(now model.Instant) { s.lastReadyz, s.readyzWanted = 0, now }

// readyzSoon asks for an early /readyz, but at a limited rate, since hints can come in floods.
func (s *schedule) readyzSoon(now model.Instant) {
	if s.readyzWanted != 0 {
		return
	}
	s.readyzWanted = now
	if s.lastHurried != 0 {
		s.readyzWanted = max(now, s.lastHurried.Add(closePeriod))
	}
	s.lastHurried = s.readyzWanted
}

func (s *schedule) dialAt(t model.Instant) { s.dialWanted = t }

// dialSoon asks for an early dial, also at a limited rate.
func (s *schedule) dialSoon(now model.Instant, pause time.Duration) {
	if s.dialWanted == 0 {
		s.startBurst(max(now, s.lastDial.Add(pause)))
	}
}

func (s *schedule) startBurst(at model.Instant) {
	if s.burst == 0 {
		s.dialAt(at)
	}
}

func (s *schedule) endBurst() { s.burst = 0 }

func (s *schedule) began(check model.Check, now model.Instant) {
	s.out++
	switch check {
	case model.Readyz:
		s.readyzOut, s.readyzBegan, s.readyzWanted = true, now, 0
	case model.Handshake:
		s.handshakeOut = true
	case model.Quorum:
		s.readOut = true
	case model.Dial:
		s.lastDial, s.dialWanted, s.burst = now, 0, s.burst+1
	}
}

func (s *schedule) ended(p model.Probe, now model.Instant) {
	s.out = max(0, s.out-1)
	switch p.Check {
	case model.Readyz:
		s.readyzOut, s.lastReadyz = false, now
	case model.Handshake:
		s.handshakeOut = false
	case model.Quorum:
		s.readOut, s.lastRead = false, now
	}
}

func (s *schedule) noteRead(result model.Result) { s.readPassed = result == model.Passed }

func (s *schedule) readFailed() bool { return s.lastRead != 0 && !s.readPassed }

// owesReadyz reports whether a failed read has yet to be followed by a /readyz.
// Another read must wait for that, or reads could take every slot.
func (s *schedule) owesReadyz() bool { return s.readFailed() && (s.readyzWanted != 0 || s.readyzOut) }

// repeat asks again for a probe whose result had to be discarded.
func (s *schedule) repeat(p model.Probe, now model.Instant) {
	switch p.Check {
	case model.Readyz:
		s.readyzAt(now)
	case model.Dial:
		s.endBurst()
		s.dialAt(now)
	}
}

// probeNow asks for whichever probe suits the backend.
func (b *backend) probeNow(now model.Instant) {
	if b.unreachable() {
		b.schedule.dialAt(now)
	} else {
		b.schedule.readyzAt(now)
	}
}

func (p *pool) hurryOthers(b *backend) {
	for _, other := range p.backends {
		if other != b && other.passing() {
			other.schedule.readyzSoon(p.now)
		}
	}
}

func (p *pool) order(b *backend, check model.Check, timeout time.Duration) {
	b.schedule.began(check, p.now)
	anonymous := !b.membership.vouched && (check == model.Readyz || check == model.Quorum)
	p.out.probes = append(p.out.probes, model.Probe{Pool: p.id, Backend: b.address, Check: check, Began: p.now, Timeout: timeout, Anonymous: anonymous})
}

// probe orders the routine probes. It also takes the time since which some other request has
// been waiting, or zero, and reports whether that request may go now.
func (p *pool) probe(requestWanted model.Instant) (requestGoes bool) {
	p.tryUnready()
	requestGoes = p.orderProbes(p.spareDue(requestWanted))
	p.testForFreeze()
	return requestGoes
}

func (p *pool) orderProbes(spareDue model.Instant) (spareGiven bool) {
	var (
		next    *backend
		nextDue model.Instant
	)
	for _, b := range p.backends {
		if b.isOutsider() {
			continue
		}
		p.orderDial(b)
		if b.schedule.readyzOut || b.unreachable() {
			continue
		}
		// A new agent's first probes need no slot, and neither do the probes of the local apiserver.
		switch due, local := p.readyzDue(b), p.isLocal(b); {
		case b.schedule.lastReadyz == 0 && p.justStarted(), local && p.now >= due:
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
	if p.some(func(b *backend) bool { return b.schedule.out > 0 }) {
		p.watchForStall()
	}
	return spareGiven
}

func (p *pool) readyzDue(b *backend) model.Instant {
	s := &b.schedule
	if !b.membership.vouched && s.lastReadyz != 0 {
		return s.lastReadyz.Add(max(unvouchedPeriod, p.budget.Cycle(10*len(p.backends))))
	}
	if f := b.probes.failures; f.NeedsRetry() && s.readyzBegan < f.WitnessedAt() {
		return p.started // it goes before all others, while its witness is fresh
	}
	due := s.lastReadyz.Add(p.readyzPeriod(b))
	if s.readyzWanted != 0 && (s.lastReadyz == 0 || s.readyzWanted < due) {
		return s.readyzWanted
	}
	return due
}

func (p *pool) readyzPeriod(b *backend) time.Duration {
	switch {
	case p.isLocal(b):
		return urgentPeriod
	case b.healthy() && !b.probes.failures.Failing():
		slots := len(p.where(func(o *backend) bool { return o.membership.vouched && !o.unreachable() }))
		if b.schedule.lastReadyz < p.startsOverAt() {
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
	if b.schedule.burst < dialsForSilence {
		p.wakeAt(p.dialDue(b))
	}
}

// dialDue returns when to dial a backend, or zero if no dial is wanted.
func (p *pool) dialDue(b *backend) model.Instant {
	s := &b.schedule
	switch {
	case !b.membership.vouched && b.unreachable():
		return s.lastDial.Add(p.budget.DialPause(unvouchedPeriod))
	case s.dialWanted != 0:
		return s.dialWanted
	case s.burst > 0 && s.burst < dialsForSilence:
		return s.lastDial.Add(max(dialSpacing, b.silence.roundTrip))
	case !b.unreachable() && s.lastDial < b.vouchedFrom():
		return b.vouchedFrom()
	case b.unreachable() || b.silence.test.Failing():
		if b.status.state != model.Active && p.some((*backend).passing) {
			return s.lastDial.Add(p.budget.DialPause(routinePeriod))
		}
	case p.isHere(b) || !b.membership.vouched || !p.some(func(o *backend) bool { return o.silence.needsWitness() && o != b }):
		return 0
	}
	return s.lastDial.Add(p.budget.DialPause(urgentPeriod))
}
