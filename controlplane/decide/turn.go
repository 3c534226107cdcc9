package decide

import "github.com/apivip/apivip/controlplane/model"

// spareTurn is a request that is no probe, such as the write of this node's record.
type spareTurn struct{ wanted model.Instant }

func (s *spareTurn) want(now model.Instant) { s.wanted = now }

// spareDue is zero if none is wanted.
func (p *pool) spareDue() model.Instant {
	const verdictRounds = 3
	if p.spare.wanted == 0 {
		return 0
	}
	due := max(p.spare.wanted, p.startsOverAt())
	if p.some(func(b *backend) bool { return b.probes.failures.Failing() && b.eviction.possible() }) {
		return due.Add(verdictRounds * p.budget.round(len(p.backends))) // its clients are waiting
	}
	return due
}

// giveSpareTurn gives it a turn that the next probe, due at that time or never, leaves free.
// Where probes take them all, it joins their queue after a round.
func (p *pool) giveSpareTurn(probeDue model.Instant, probeWaits bool) {
	due := p.spareDue()
	if due == 0 {
		return
	}
	switch turn := p.nextTurn(due); {
	case probeWaits && p.nextTurn(probeDue) <= turn && probeDue <= due.Add(p.budget.round(len(p.backends))):
	case p.now < turn:
		p.wakeAt(turn)
	default:
		p.budget.spendTurn(p.now)
		p.spare.wanted, p.plan.TurnGiven = 0, true
		p.wakeAt(p.budget.turn(p.now)) // a probe may have stood aside
	}
}
