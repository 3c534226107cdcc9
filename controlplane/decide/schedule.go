package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// schedule is when a backend was probed, and is to be.
type schedule struct {
	inFlight int

	asking         bool          // a /readyz probe is out
	lastAsked      model.Instant // when the last one ended
	readyzPrompted model.Instant // when one is wanted out of turn; zero if not
	lastPrompt     model.Instant

	reading    bool          // a quorum read is out
	lastRead   model.Instant // when the last one ended
	readPassed bool

	lastDial     model.Instant
	dialPrompted model.Instant
	burst        int // dials sent since the last answer
	lastAnswer   model.Instant
}

func (s *schedule) finish(p model.Probe, now model.Instant) {
	s.inFlight = max(0, s.inFlight-1)
	switch p.Check {
	case model.Readyz:
		s.asking, s.lastAsked = false, now
	case model.Quorum:
		s.reading, s.lastRead = false, now
	}
}

// repeat asks again for a probe whose result had to be discarded.
func (s *schedule) repeat(p model.Probe, now model.Instant) {
	switch p.Check {
	case model.Readyz:
		s.readyzPrompted = now
	case model.Dial:
		s.dialPrompted, s.burst = now, 0
	}
}

// probeNow asks for whichever probe suits the backend, with no pause.
func (b *backend) probeNow(now model.Instant) {
	if b.unreachable() {
		b.dialPrompted = now
	} else {
		b.readyzPrompted = now
	}
}

// prompt asks for a /readyz probe out of turn.
func (c *poolCore) prompt(b *backend) {
	if b.readyzPrompted == 0 {
		b.readyzPrompted = c.now
		if b.lastPrompt != 0 {
			b.readyzPrompted = max(c.now, b.lastPrompt.Add(promptSpacing))
		}
		b.lastPrompt = b.readyzPrompted
	}
}

func (c *poolCore) promptOthers(b *backend) {
	for _, other := range c.where(func(o *backend) bool { return o != b && o.passing() }) {
		c.prompt(other)
	}
}

func (c *poolCore) orderProbes() {
	var (
		next    *backend
		nextDue model.Instant
	)
	for _, b := range c.backends {
		c.orderDials(b)
		if b.asking || b.unreachable() {
			continue
		}
		due := c.readyzDue(b)
		switch {
		case b.lastAsked == 0 && c.now.Sub(c.started) < firstLookWithin:
			c.ask(b)
		case c.isLocal(b): // one agent for each apiserver is no burden
			if c.reached(due) {
				c.ask(b)
			}
		case next == nil || due < nextDue:
			next, nextDue = b, due
		}
	}
	// Whichever has waited longest gets this agent's next turn.
	if next != nil && c.takeTurn(nextDue) {
		c.ask(next)
		c.reached(c.budget.turn(c.now)) // another may be waiting
	}

	if c.some(func(b *backend) bool { return b.inFlight > 0 }) {
		c.reached(c.now.Add(watchfulSleep))
	}
}

func (c *poolCore) readyzDue(b *backend) model.Instant {
	due := b.lastAsked.Add(c.readyzPeriod(b))
	if b.readyzPrompted != 0 && (b.lastAsked == 0 || b.readyzPrompted < due) {
		return b.readyzPrompted
	}
	return due
}

func (c *poolCore) readyzPeriod(b *backend) time.Duration {
	switch {
	case c.isLocal(b):
		return localPeriod
	case b.healthy() && !b.trouble.open():
		reachable := len(c.where(func(b *backend) bool { return !b.unreachable() }))
		period := max(healthyPeriod, c.budget.pause(reachable))
		if b.vouched != 0 && c.now.Sub(b.vouched) < vouchingLasts {
			period = max(period, min(period*vouchedSlowdown, longestVouched))
		}
		return period
	case b.gravest().row != 0 && c.some((*backend).passing):
		return downPeriod
	default:
		return urgentPeriod
	}
}

func (c *poolCore) ask(b *backend) {
	b.asking, b.readyzPrompted = true, 0
	c.order(b, model.Readyz, readyzTimeout)
}

func (c *poolCore) order(b *backend, check model.Check, timeout time.Duration) {
	b.inFlight++
	c.plan.Probes = append(c.plan.Probes, model.Probe{Pool: c.pool, Backend: b.address, Check: check, Began: c.now, Timeout: timeout})
}
