package decide

import "github.com/apivip/apivip/controlplane/model"

// spareDue returns when a request that is not a probe may go, such as the write of this node's
// record. It takes the time since which that request has been waiting, and is zero if none is.
func (p *pool) spareDue(wanted model.Instant) model.Instant {
	const verdictRounds = 3
	if wanted == 0 {
		return 0
	}
	due := max(wanted, p.startsOverAt())
	if p.some(func(b *backend) bool { return b.probes.failures.Failing() && b.eviction.Possible() }) {
		return due.Add(verdictRounds * p.budget.Cycle(len(p.backends))) // its clients are waiting
	}
	return due
}

// giveSpareTurn gives it a turn that the next probe, due at that time or never, leaves free.
// Where probes take them all, it joins their queue after a round.
func (p *pool) giveSpareTurn(due, probeDue model.Instant, probeWaits bool) (given bool) {
	if due == 0 {
		return false
	}
	switch turn := p.nextTurn(due); {
	case probeWaits && p.nextTurn(probeDue) <= turn && probeDue <= due.Add(p.budget.Cycle(len(p.backends))):
	case p.now < turn:
		p.wakeAt(turn)
	default:
		p.budget.Spend(p.now)
		p.wakeAt(p.budget.Slot(p.now)) // a probe may have stood aside
		return true
	}
	return false
}

// nextTurn returns when a request that is due at that time may be sent.
//
// A slot that no request waited for cannot be used later. Otherwise one piece of news, which
// makes a probe overdue at every agent in the same instant, would bring a burst.
func (p *pool) nextTurn(due model.Instant) model.Instant {
	return p.budget.FreeSlot(max(due, min(p.expected, p.now)))
}

// startsOverAt returns when agents that started together will have begun their watches of the
// sources. Until then, those watches use much of the budget. It is zero if heartbeats replace them.
func (p *pool) startsOverAt() model.Instant {
	if p.relayed {
		return 0
	}
	return p.started.Add(p.budget.Spread() / 2)
}
