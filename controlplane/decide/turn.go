package decide

import (
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// spareTurn is a request that is no probe, such as the write of this node's record.
type spareTurn struct{ wanted model.Instant }

func (s *spareTurn) want(now model.Instant) { s.wanted = now }

// giveSpareTurn gives it a turn that the probes which are due at those times leave free.
// Where probes take them all, it joins their queue after a round.
func (p *pool) giveSpareTurn(probes []model.Instant) {
	s := &p.spare
	if s.wanted == 0 {
		return
	}
	// Agents that watch the sources use up the budget with their starts, for as long as those go on.
	due := s.wanted
	if p.watches.sources != model.Relayed {
		due = max(due, p.started.Add(p.budget.spread()/2))
	}
	turn := p.nextTurn(due)
	comesFirst := func(probe model.Instant) bool {
		return p.nextTurn(probe) <= turn && probe <= due.Add(p.budget.round(len(p.backends)))
	}
	switch {
	case slices.ContainsFunc(probes, comesFirst):
	case p.now < turn:
		p.wakeAt(turn)
	default:
		p.budget.spendTurn(p.now)
		s.wanted, p.plan.TurnGiven = 0, true
	}
}
