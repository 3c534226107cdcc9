package decide

import (
	"github.com/apivip/apivip/controlplane/decide/witness"
	"github.com/apivip/apivip/controlplane/model"
)

// loss finds a path that loses so many packets that TCP stalls for seconds, although most probes pass in
// the end. It counts the lost dials to that backend, to another, and to the first again. While the path
// is bad, the whole test is repeated, since the others may have become as bad.
type loss struct {
	test   witness.Test
	bad    bool          // the test has been proven, and no repeat has ended otherwise
	lost   int           // of the last dials
	lostAt model.Instant // when a count last found too many lost for a witness
	wanted bool          // a client has lost packets
	next   model.Instant // no test begins before then
}

func (l *loss) acquit() { l.test, l.bad = witness.Test{}, false }

// suspectLoss takes a dial that was answered, which shows that packets were lost for another reason than silence.
// If only the packets towards this node are lost, its sockets may have nothing to send again.
func (p *pool) suspectLoss(b *backend, dialWasLost bool) {
	if b.silence.retransmitted {
		p.losses.note(p.now)
	}
	if l := &b.loss; !l.wanted && (dialWasLost || b.clients.lose(p.now) || b.silence.retransmitted && p.lossy()) {
		// Every agent may have seen the same loss.
		l.wanted, l.next = true, max(l.next, p.now.Add(p.randomWait(p.budget.Cycle(len(p.backends)))))
	}
}

// testForLoss orders the probe that each backend's test needs next.
func (p *pool) testForLoss() {
	for _, b := range p.backends {
		switch l := &b.loss; {
		case p.dialsOnly || !b.served() || b.outOfReach():
			*l = loss{}
		case b.schedule.Loss().Out:
		case l.test.NeedsRetry():
			p.countLoss(b)
		case l.test.NeedsWitness():
			p.seekLossWitness(b)
		case !l.wanted && !l.test.Proven():
		case p.now < l.next:
			p.wakeAt(l.next)
		default:
			l.wanted, l.next = false, p.now.Add(max(lossTestPause, p.budget.Cycle(len(p.backends))))
			p.countLoss(b)
		}
	}
}

func (p *pool) countLoss(b *backend) {
	p.order(b, model.Loss, max(lossTimeout, 4*b.silence.roundTrip))
}

// seekLossWitness tries each of the other backends once, and ends the test if none of them is better.
// One on this machine loses nothing, however bad this machine's link is.
func (p *pool) seekLossWitness(b *backend) {
	for _, other := range p.elsewhere(b.server) {
		switch times := other.schedule.Loss(); {
		case times.Out:
			return
		case p.isHere(other) || other.loss.lostAt != 0 && p.now.Sub(other.loss.lostAt) < lossTestPause:
		case other.status.state == model.Active && times.Began < b.loss.test.LastFailure():
			p.countLoss(other)
			return
		}
	}
	b.loss.acquit()
}

func (p *pool) lossEnded(b *backend, e model.Probed) {
	l := &b.loss
	switch {
	case e.Result == model.Unanswered: // that is silence, which has a test of its own
		l.acquit()
	case e.Lost >= lossyFrom || l.bad && e.Lost > lossyFrom/2:
		if l.test.Proven() {
			l.test.Dismiss()
		}
		l.lost = e.Lost
		l.test.Fail(e.Probe.Began, p.now)
		if l.test.Proven() {
			l.bad = true
			b.setClosed(p.now)
		}
	default:
		l.acquit()
	}
	if e.Lost > cleanUpTo {
		l.lostAt = p.now
		return
	}
	for _, other := range p.elsewhere(b.server) {
		other.loss.test.Offer(b.address, e.Probe.Began, p.now)
	}
}
