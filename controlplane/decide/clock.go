package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// clock holds a pool's time, and when the pool next wants to be woken.
type clock struct {
	started model.Instant
	now     model.Instant
	resumed model.Instant // the end of this process's last stall
	slept   model.Instant // the end of the last stall that was long enough to make its knowledge stale

	expected model.Instant // when the last plan asked to be woken
	wake     model.Instant // when the plan that is being made asks to be woken
}

// advance begins a step. If the step comes much later than the core asked for, this
// process must have stalled, and advance returns for how long.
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

// watchForStall asks for an early wake-up while a probe is out, since only a late wake-up reveals a stall.
func (c *clock) watchForStall() { c.wakeAt(c.now.Add(stall * 4 / 5)) }

// trusts is false for a probe that may have failed only because this process stalled. The kernel
// decides how a dial ends, so a recent dial is trusted even after a stall.
func (c *clock) trusts(e model.Probed) bool {
	current := c.now.Sub(e.Probe.Began.Add(e.Took)) < routinePeriod
	return e.Probe.Began >= c.resumed || e.Result == model.Passed || e.Probe.Asks() == model.Dial && current
}

// catchingUp reports whether what arrives now may have piled up during a long stall.
func (c *clock) catchingUp() bool { return c.slept != 0 && c.now.Sub(c.slept) < longestSleep }

// justStarted reports whether the agent is still making its first probes.
func (c *clock) justStarted() bool { return c.now.Sub(c.started) < firstLookWithin }

// recent has the last three times that something happened, the latest first.
type recent [3]model.Instant

func (r *recent) note(now model.Instant) { *r = recent{now, r[0], r[1]} }

// since reports whether it has happened that many times after t.
func (r *recent) since(t model.Instant, times int) bool { return r[times-1] > max(t, 0) }

// randomWait returns a time below the limit, so that agents that see the same thing do not all act together.
func (p *pool) randomWait(limit time.Duration) time.Duration {
	return time.Duration(p.random.Int64N(int64(limit)))
}
