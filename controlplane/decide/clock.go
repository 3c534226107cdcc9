package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// clock is a pool's time, and its alarm.
type clock struct {
	started model.Instant
	now     model.Instant
	resumed model.Instant // the end of this process's last stall
	slept   model.Instant // and of the last that was long enough to outdate what it knew

	expected model.Instant // when the last plan asked to be woken
	wake     model.Instant // and when this one does
}

func newClock(now model.Instant) clock { return clock{started: now, now: now, wake: now} }

// advance begins a step. Coming much later than it asked to, the core knows that this
// process stood still, and returns for how long.
func (c *clock) advance(now model.Instant) (elapsed, stalled time.Duration) {
	elapsed = now.Sub(c.now)
	c.now, c.expected, c.wake = now, c.wake, now.Add(longestSleep)
	if late := now.Sub(c.expected); late > stall {
		c.resumed, stalled = now, late
	}
	if stalled >= routinePeriod {
		c.slept = now
	}
	return elapsed, stalled
}

// wakeAt asks for a step at that time, unless it has come already.
func (c *clock) wakeAt(t model.Instant) {
	if t > c.now {
		c.wake = min(c.wake, t)
	}
}

// watchForStall is for while a probe is out, as a stall shows only in a late wake-up.
func (c *clock) watchForStall() { c.wakeAt(c.now.Add(stall * 4 / 5)) }

// trusts is false for a probe that may have failed only because this process stood
// still. The kernel decides how a dial ends, so that counts for as long as it is current.
func (c *clock) trusts(e model.Probed) bool {
	current := c.now.Sub(e.Probe.Began.Add(e.Took)) < routinePeriod
	return e.Probe.Began >= c.resumed || e.Result == model.Passed || e.Probe.Asks() == model.Dial && current
}

// catchingUp reports whether what arrives now may have piled up during a long stall.
func (c *clock) catchingUp() bool { return c.slept != 0 && c.now.Sub(c.slept) < longestSleep }

// justStarted reports whether the agent is still taking its first look.
func (c *clock) justStarted() bool { return c.now.Sub(c.started) < firstLookWithin }
