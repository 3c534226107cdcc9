package decide

import (
	"fmt"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// Silence is found with fresh dials, which cost an apiserver next to nothing.
// A hint starts a burst of them, and the first answer ends it.

func (c *poolCore) hinted(e model.Hinted) {
	if e.Sign == model.EtcdClosed && c.author != nil {
		c.author.etcd.prompted = true
	}
	b := c.find(e.Backend)
	if b == nil || b.unreachable() {
		return
	}
	b.retransmitted = b.retransmitted || e.Sign == model.Retransmitted
	if b.dialPrompted == 0 && b.burst == 0 {
		b.dialPrompted = max(c.now, b.lastDial.Add(c.budget.dialPause(hintedDialPause)))
	}
	if e.Sign == model.Disturbed {
		c.prompt(b)
	}
}

func (c *poolCore) dialled(b *backend, e model.Probed) {
	switch e.Result {
	case model.Passed:
		if b.retransmitted {
			c.losses.note(c.now)
		}
		b.roundTrip, b.retransmitted = e.Took, false
		c.answered(b, e)
		if b.unreachable() {
			b.last = reachable
			b.readyzPrompted = c.now
		}
	case model.Refused:
		c.answered(b, e)
		c.stopped(b, e)
	case model.Unanswered:
		c.unanswered(b, e)
	}
}

// reachable stands in for a result between a dial's success and /readyz.
const reachable model.Result = "reachable"

// answered notes that packets get to a backend and back. A refusal shows that
// as well as a success does.
func (c *poolCore) answered(b *backend, e model.Probed) {
	if b.silence.open() {
		b.answeringSince = c.now
	}
	b.silence, b.burst, b.lastAnswer, b.unconfirmed = trial{}, 0, c.now, false
	// One on this machine answers with the cable pulled too.
	if !c.isHere(b) && (b.answeringSince == 0 || c.now.Sub(b.answeringSince) >= linkSettles) {
		c.witnessSilence(b, e)
	}
}

func (c *poolCore) witnessSilence(witness *backend, e model.Probed) {
	for _, b := range c.backends {
		if sameMachine(witness, b) {
			continue
		}
		b.unconfirmed = b.unconfirmed && e.Probe.Began < b.charged
		if b.silence.hear(witness.address, e.Probe.Began, c.now) {
			b.dialPrompted = c.now
		}
	}
}

// awaitsAnother reports whether the case for its silence needs another backend to answer.
func (e *evidence) awaitsAnother() bool { return e.silence.needsWitness() || e.unconfirmed }

// witnessSilenceLocally is for when only the apiserver on this machine answers.
// If it has a quorum, this machine is not cut off. A dial cannot show that.
func (c *poolCore) witnessSilenceLocally() {
	if c.aloneHere() && c.some(func(b *backend) bool { return b.last == model.Unanswered && b.awaitsAnother() }) {
		c.seekWitness(nil, false)
	}
}

func (c *poolCore) aloneHere() bool {
	return !c.pool.TCP && !c.some(func(b *backend) bool { return !c.isHere(b) && b.last != model.Unanswered })
}

func (c *poolCore) unanswered(b *backend, e model.Probed) {
	if e.Probe.Began < b.lastAnswer {
		return // lost on the way, as a later one has shown
	}
	// A server that is merely swamped drops dials too, but its kernel goes on
	// acknowledging the held connection's keepalives.
	if e.Quiet != 0 && c.now.Add(-e.Quiet) > e.Probe.Began {
		b.silence, b.burst, b.lastAnswer = trial{}, 0, c.now
		return
	}
	for _, other := range c.where(func(o *backend) bool { return o != b && o.unconfirmed && e.Probe.Began >= o.charged }) {
		other.unconfirmed = false
		other.silence.dismissWitness()
	}
	b.silence.fail(e.Probe.Began, c.now)
	if b.silence.failures == 1 {
		if b.burst == 0 {
			b.dialPrompted = c.now
		}
		c.dialOthers(b)
	}
	if b.silence.failures < dialsForSilence || e.Quiet != 0 && e.Quiet < keepaliveMissed {
		return
	}
	if c.pool.TCP && b.served && c.now.Sub(b.silence.opened) < tcpSilenceLasts {
		return
	}
	b.last, b.lastDetail, b.passes = e.Result, e.Detail, 0
	if b.silence.proven && b.observed.row != silent {
		reason := fmt.Sprintf("silent: %d dials got no answer, while %s answered", b.silence.failures, b.silence.witness)
		b.accuse(&b.observed, charge{silent, reason}, c.now)
		// A swamped server's held connection may fall silent only because our own link
		// has gone since the witness answered.
		b.unconfirmed = !c.pool.TCP
		c.dialOthers(b)
	}
}

func (c *poolCore) dialOthers(b *backend) {
	for _, other := range c.where(func(o *backend) bool { return o != b && o.burst == 0 && !o.unreachable() }) {
		other.dialPrompted = c.now
	}
}

// orderDials sends the next dial to a backend, if one is due.
func (c *poolCore) orderDials(b *backend) {
	due := b.dialPrompted
	switch {
	case due != 0:
	case b.burst > 0 && b.burst < dialsForSilence:
		due = b.lastDial.Add(max(dialSpacing, b.roundTrip))
	case b.unreachable() || b.silence.open():
		due = b.lastDial.Add(c.budget.dialPause(c.absentPeriod(b)))
	case !c.isHere(b) && c.some(func(o *backend) bool { return o.awaitsAnother() && !sameMachine(o, b) }):
		due = b.lastDial.Add(c.budget.dialPause(urgentPeriod))
	default:
		return
	}
	if !c.reached(due) {
		return
	}
	b.dialPrompted, b.lastDial = 0, c.now
	if b.burst++; b.burst < dialsForSilence {
		c.reached(c.now.Add(max(dialSpacing, b.roundTrip)))
	}
	timeout := max(dialTimeout, 4*b.roundTrip)
	if b.observed.row == silent {
		timeout = max(timeout, readyzTimeout) // a link that has grown slow must not keep it out for good
	}
	c.order(b, model.Dial, timeout)
}

func (c *poolCore) absentPeriod(b *backend) time.Duration {
	if b.state == model.Active || !c.some((*backend).passing) {
		return urgentPeriod
	}
	return absentPeriod
}
