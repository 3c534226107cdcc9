package decide

import (
	"cmp"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A charge is evidence that keeps a backend out until it is refuted.
type charge struct {
	row    row // zero for none
	reason string
}

// evidence is what has been seen of a backend.
type evidence struct {
	last       model.Result // of /readyz, or of a dial that got no further
	lastDetail string
	admitted   bool

	// One charge from each kind of evidence. A later one replaces it.
	foreign, reported, observed charge
	charged                     model.Instant // the latest of them

	passes    int // in a row, all begun after the latest charge
	firstPass model.Instant

	trouble  trial // of requests
	sawError bool  // in that trial, and not hangs or 401s alone

	silence        trial // of dials
	retransmitted  bool  // since the last dial that was answered
	answeringSince model.Instant
	unconfirmed    bool // charged with silence, and no other has answered since
	roundTrip      time.Duration

	testimony testimony     // the live report behind the reported charge
	vouched   model.Instant // when its own agent last said that it is ready

	unauthorized model.Instant // the first 401 in a row
	singledOut   model.Instant // when another backend then took the same credentials
}

func (e *evidence) passing() bool { return e.last == model.Passed }

func (e *evidence) unreachable() bool { return e.last == model.Refused || e.last == model.Unanswered }

// healthy means admitted, with nothing against it but perhaps one failure.
func (e *evidence) healthy() bool { return e.admitted && e.gravest().row == 0 }

func (e *evidence) gravest() charge {
	var gravest charge
	for _, c := range []charge{e.foreign, e.reported, e.observed} {
		if c.row != 0 && (gravest.row == 0 || c.row < gravest.row) {
			gravest = c
		}
	}
	return gravest
}

func (e *evidence) accuse(kind *charge, c charge, now model.Instant) {
	*kind = c
	e.charged, e.passes = now, 0
}

func (c *poolCore) probed(e model.Probed) {
	if e.Probe.Check.OfEtcd() {
		c.etcdChecked(e)
		return
	}
	if e.Probe.Check == model.Loss {
		c.sampled(e)
	}
	b := c.find(e.Probe.Backend)
	if b == nil {
		return
	}
	b.finish(e.Probe, c.now)
	if c.spoilt(e) {
		b.repeat(e.Probe, c.now)
		return
	}
	switch e.Probe.Check {
	case model.Dial:
		c.dialled(b, e)
	case model.Readyz:
		c.asked(b, e)
	case model.Quorum:
		c.read(b, e)
	}
}

// spoilt reports whether a probe may have failed only because this process stood
// still. A pass is kept, or a node that is always short of CPU would admit nothing.
func (c *poolCore) spoilt(e model.Probed) bool {
	return e.Probe.Began < c.resumed && e.Result != model.Passed
}

// asked takes the result of a /readyz probe.
func (c *poolCore) asked(b *backend, e model.Probed) {
	switch e.Result {
	case model.Passed:
		c.answered(b, e)
		c.accepted(b, e)
		b.roundTrip = min(cmp.Or(b.roundTrip, e.Took), e.Took) // no request is faster than the link
		c.shared.lastPass = max(c.shared.lastPass, e.Probe.Began)
		c.pass(b, e)
	case model.Unauthorized:
		c.answered(b, e)
		c.rejected(b, e)
	case model.Foreign:
		c.answered(b, e)
		c.fail(b, e)
		b.accuse(&b.foreign, charge{foreign, "not of this cluster: " + e.Detail}, c.now)
	case model.Refused, model.ShuttingDown:
		c.answered(b, e)
		c.stopped(b, e)
	case model.Unanswered:
		c.unanswered(b, e)
	case model.Hung, model.Failed:
		// A dial will tell whether the fault lies deeper.
		b.dialPrompted = c.now
		if !b.silence.open() {
			c.erred(b, e)
		}
	}
}

func (c *poolCore) pass(b *backend, e model.Probed) {
	b.last, b.lastDetail = e.Result, e.Detail
	b.trouble, b.sawError, b.absentFor = trial{}, false, 0

	if e.Probe.Began.Sub(b.charged) >= cacheLasts {
		b.testimony = testimony{}
	}
	if b.gravest().row != 0 && e.Probe.Began >= b.charged {
		if b.passes++; b.passes == 1 {
			b.firstPass = c.now
		}
		if b.passes >= refutingPasses && e.Probe.Began.Sub(b.firstPass) >= refutingSpan {
			c.acquit(b)
		}
	}
	if b.gravest().row == 0 {
		b.admitted = true
	}
	if b.admitted || b.passes > 0 {
		b.served = true
	}
}

func (c *poolCore) acquit(b *backend) {
	// It went away and came back, so it is not the server that was drained.
	if b.drainLapses != 0 && b.gravest().row <= stopping {
		b.drainLapses = c.now
	}
	b.foreign, b.reported, b.observed, b.passes = charge{}, charge{}, charge{}, 0
	b.testimony = testimony{}
}

// fail records a failed request, whatever the kind.
func (c *poolCore) fail(b *backend, e model.Probed) {
	if isStop(e.Result) != isStop(b.last) {
		b.trouble, b.sawError = trial{}, false
	}
	b.last, b.lastDetail, b.passes = e.Result, e.Detail, 0
	b.trouble.fail(e.Probe.Began, c.now)
}

func isStop(r model.Result) bool { return r == model.Refused || r == model.ShuttingDown }

func (c *poolCore) stopped(b *backend, e model.Probed) {
	c.fail(b, e)
	reason := "refuses connections"
	if e.Result == model.ShuttingDown {
		reason = "/readyz says that it is shutting down"
	}
	b.accuse(&b.observed, charge{stopping, reason}, c.now)
}

func (c *poolCore) erred(b *backend, e model.Probed) {
	c.fail(b, e)
	b.sawError = b.sawError || e.Result == model.Failed
	b.absentFor = 0
	if b.trouble.failures == 1 {
		c.promptOthers(b) // is it the only one?
	}
	if b.trouble.failures >= failuresForDown {
		b.accuse(&b.observed, charge{failing, "fails its probes: " + e.Detail}, c.now)
	}
}
