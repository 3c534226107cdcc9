package decide

import (
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// sharedFailure is a time in which no backend worked: lost quorum, overload, or
// this node cut off. Backends come back from one at different speeds, and the
// first must not be the witness against the rest. So soft evictions pause
// afterwards, for as long as the failure lasted.
type sharedFailure struct {
	since       model.Instant // zero while there is none
	pausedUntil model.Instant

	lastPass   model.Instant // when the latest /readyz that passed began
	lastQuorum model.Instant // when the latest quorum read succeeded
	refusal    string        // why the latest one failed, through a backend that passes /readyz
}

// calm reports whether a soft eviction could go now.
func (c *poolCore) calm() bool { return c.shared.since == 0 && c.reached(c.shared.pausedUntil) }

func (c *poolCore) pause(d time.Duration) {
	c.shared.pausedUntil = max(c.shared.pausedUntil, c.now.Add(min(d, longestPause)))
}

func (c *poolCore) watchForSharedFailure() {
	if len(c.backends) > 0 && !c.some(func(b *backend) bool { return b.passing() || b.last == "" }) {
		c.beginSharedFailure(c.now)
	}
	if c.shared.since != 0 {
		c.seekWitness(nil, false) // only a quorum read shows that it is over
	}
	if c.shared.refusal != "" && c.some((*backend).passing) {
		c.plan.Warnings = append(c.plan.Warnings, model.Warning{
			Code:    "no-witness",
			Message: "a quorum read gives " + c.shared.refusal + ", and without one few evictions can be proven",
			Remedy:  "if this lasts, let the agent get the Service default/kubernetes",
		})
	}
}

// beginSharedFailure dates it from the last good news, as it may have begun at
// any time since. With none, it began before the agent did, and may be long.
func (c *poolCore) beginSharedFailure(noticed model.Instant) {
	if s := &c.shared; s.since == 0 {
		s.since = min(noticed, max(s.lastPass, s.lastQuorum))
		if s.since == 0 {
			s.since = c.started.Add(-longestPause)
		}
		c.dismissWitnesses()
	}
}

func (c *poolCore) dismissWitnesses() {
	for _, b := range c.backends {
		b.trouble.dismissWitness()
		b.testimony = testimony{}
	}
	if c.author != nil {
		c.author.reads.dismissWitness()
		c.author.slowWitness = 0
	}
}

// fresh reports whether a witness of that time still tells of the present.
func (c *poolCore) fresh(witnessed model.Instant) bool {
	return c.now.Sub(witnessed) < witnessLasts+c.budget.jitter()+c.budget.round(len(c.backends))
}

// prove moves a trial against a backend towards its proof, and reports whether
// it has one.
func (c *poolCore) prove(t *trial, against *backend, urgent bool) bool {
	if t.witness.IsValid() && !c.fresh(t.witnessed) {
		t.dismissWitness()
	}
	if t.needsWitness() {
		c.seekWitness(against, urgent)
	}
	return t.proven
}

// seekWitness orders a quorum read through a backend on another machine. A
// /readyz that passes would not do, as it may come from a cache. An urgent read
// does not wait for a turn, and goes through two backends in case one is bad.
func (c *poolCore) seekWitness(against *backend, urgent bool) {
	candidates := c.where(func(b *backend) bool {
		return b.passing() && b.tier() <= tierRecovering && (against == nil || !sameMachine(b, against))
	})
	slices.SortStableFunc(candidates, func(a, b *backend) int { return int(a.lastRead - b.lastRead) })

	room := 1
	if urgent {
		room = 2
	}
	room -= len(filter(candidates, func(b *backend) bool { return b.reading }))
	for _, b := range candidates {
		failed := b.lastRead != 0 && !b.readPassed
		// One that failed a read must get its /readyz, or reads could take every turn.
		owesReadyz := failed && !urgent && (b.readyzPrompted != 0 || b.asking)
		if room <= 0 || b.reading || owesReadyz {
			continue
		}
		if b.lastRead != 0 && (failed || !urgent) && !c.reached(b.lastRead.Add(witnessSpacing)) {
			continue
		}
		if !urgent && !c.takeTurn(0) {
			return
		}
		room--
		b.reading = true
		c.order(b, model.Quorum, witnessTimeout)
	}
}

// read takes the result of a quorum read.
func (c *poolCore) read(b *backend, e model.Probed) {
	b.readPassed = e.Result == model.Passed
	if c.isLocal(b) {
		c.author.readLocally(e, c.now)
	}
	if c.shared.refusal = ""; e.Result == model.Failed && b.passing() {
		c.shared.refusal = e.Detail
	}
	switch e.Result {
	case model.Passed:
		c.sawQuorum(b, e)
	case model.Hung, model.Failed, model.Inconclusive:
		if !c.isLocal(b) && c.shared.lastQuorum < e.Probe.Began {
			c.beginSharedFailure(e.Probe.Began)
		}
		c.prompt(b)
	default:
		c.prompt(b)
	}
}

func (c *poolCore) sawQuorum(witness *backend, e model.Probed) {
	s := &c.shared
	s.lastQuorum = c.now
	if s.since != 0 {
		c.pause(c.now.Sub(s.since))
		s.since = 0
	}
	if c.aloneHere() && c.calm() {
		c.witnessSilence(witness, e)
	}

	for _, b := range c.where(func(b *backend) bool { return !sameMachine(b, witness) }) {
		if c.isLocal(b) {
			c.author.hear(witness.address, e, c.now)
		}
		if b.trouble.hear(witness.address, e.Probe.Began, c.now) {
			b.probeNow(c.now)
		}
	}
}
