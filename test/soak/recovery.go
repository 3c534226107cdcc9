package main

import (
	"time"

	"github.com/apivip/apivip/test/lab"
)

const (
	// For one server that refuses or is silent, and for faults that harm none. It is
	// under the 45 s after which client-go gives up on a connection by itself.
	plainBound = 30 * time.Second
	// For all else. An eviction that overload could explain waits up to a minute, and a
	// client may then have a request's timeout to sit out.
	slowBound = 90 * time.Second
)

// wait is a client's time without an answer.
type wait struct {
	// since is its last answer, or the last time at which none could be had.
	since time.Time
	// owed is the part of that in which the baseline prober saw a usable backend answer.
	owed     time.Duration
	looked   time.Time
	hopeless bool // whether none can be had now
	reported bool
}

func (s *soak) checkRecovery(p *observer, stats lab.ClientStats) {
	now := time.Now()
	usable := s.Ledger.Between(now, now).Usable(p.worker, s.Backends())
	if stats.LastSuccess.After(p.last.LastSuccess) {
		if !p.wait.hopeless {
			// The gap runs from the last look, when the stats were reset.
			s.score.recovered(p.wait.looked.Sub(p.wait.since)+stats.LongestGap, p.wait.owed, s.boundOf(p, now))
		}
		p.wait = wait{since: stats.LastSuccess}
	}
	if len(usable) == 0 {
		p.wait = wait{since: now, hopeless: true}
	} else if p.wait.hopeless = false; s.baseline.anyResponsive(usable) {
		p.wait.owed += watchEvery
	}
	p.wait.looked = now

	if bound := s.boundOf(p, now); p.wait.owed > bound && !p.wait.reported {
		p.wait.reported = true
		s.score.violated(recovery, "%s has had no answer for over %v, though %v could give one; its connection is to %q", p, bound, usable, stats.Server)
	}
}

func (s *soak) boundOf(p *observer, now time.Time) time.Duration {
	if hs := s.Ledger.Between(p.lastKnownWell().Add(-aftermath), now); len(hs) == 0 || len(hs) == 1 && hs[0].Plain {
		return plainBound
	}
	return slowBound
}
