package main

import (
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// tally keeps the verdicts of a run.
type tally struct {
	began   time.Time
	replays [failed + 1][]string // the command of each round, by verdict
	kinds   map[string]bool
}

func (s *tally) add(p plan, replay string, v verdict) {
	s.replays[v] = append(s.replays[v], replay)
	if s.kinds == nil {
		s.kinds = map[string]bool{}
	}
	for _, k := range p.kinds {
		s.kinds[k.name] = true
	}
}

func (s *tally) report(t lab.T) {
	if s.began.IsZero() {
		return
	}
	rounds := len(slices.Concat(s.replays[:]...))
	t.Logf("\nIn %v, with %d of the %d kinds of fault, %d rounds passed, %d were conceded, %d were worse only once, %d were undecided, and %d failed.",
		time.Since(s.began).Round(time.Second), len(s.kinds), len(catalogue),
		len(s.replays[passed]), len(s.replays[conceded]), len(s.replays[worseOnce]), len(s.replays[undecided]), len(s.replays[failed]))
	if once := s.replays[worseOnce]; len(once) > 0 {
		t.Logf("These were worse only once:\n  %s", strings.Join(once, "\n  "))
	}
	if open := s.replays[undecided]; len(open) > 0 {
		t.Logf("The machine was too busy to decide these:\n  %s", strings.Join(open, "\n  "))
	}
	if 2*len(s.replays[undecided]) > rounds {
		t.Errorf("most rounds were undecided, so this run shows nothing")
	}
	if twice := s.replays[failed]; len(twice) > 0 {
		t.Errorf("apivip did worse than the load balancer in:\n  %s", strings.Join(twice, "\n  "))
	}
}
