package decide

import "github.com/apivip/apivip/controlplane/model"

// spareTurn is a request that is no probe, such as the write of this node's record.
type spareTurn struct{ wanted model.Instant }

func (s *spareTurn) want(now model.Instant) { s.wanted = now }

// giveSpareTurn gives it a turn that the next probe, due at that time or never, leaves free.
// Where probes take them all, it joins their queue after a round.
func (p *pool) giveSpareTurn(probeDue model.Instant, probeWaits bool) {
	s := &p.spare
	if s.wanted == 0 {
		return
	}
	// Agents that watch the sources use up the budget with their starts, for as long as those go on.
	due := s.wanted
	if p.watches.sources != model.Relayed {
		due = max(due, p.started.Add(p.budget.spread()/2))
	}
	switch turn := p.nextTurn(due); {
	case probeWaits && p.nextTurn(probeDue) <= turn && probeDue <= due.Add(p.budget.round(len(p.backends))):
	case p.now < turn:
		p.wakeAt(turn)
	default:
		p.budget.spendTurn(p.now)
		s.wanted, p.plan.TurnGiven = 0, true
	}
}
