package main

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

// clock is how the journal and the logs give the time.
const clock = "15:04:05.000"

// A promise is one thing that the soak checks.
type promise string

const (
	recovery      promise = "recovery"
	resets        promise = "resets"
	lastKnownGood promise = "last-known-good"
	flatness      promise = "flatness"
	settling      promise = "settling" // agents live on, and come to rest when the faults do
)

// A resetClass says what the backend of a socket that was reset was like.
type resetClass int

const (
	ofBroken resetClass = iota
	ofLagging
	ofHealthy
)

// score keeps the figures of a run. It is safe for concurrent use.
type score struct {
	t     lab.T
	seed  uint64
	began time.Time

	mu                  sync.Mutex // guards the rest
	rounds, overlapping int
	round               string // the latest
	faults              map[string]int
	requests            lab.ClientStats
	worst               map[time.Duration]gap // by bound
	canaries            int
	resets              [ofHealthy + 1]int
	usage               []usage
	violations          map[promise]int
}

type gap struct {
	length, owed time.Duration
	round        string
}

func newScore(t lab.T, seed uint64) *score {
	return &score{t: t, seed: seed, began: time.Now(), round: "the start", faults: map[string]int{}, worst: map[time.Duration]gap{}, violations: map[promise]int{}}
}

func (s *score) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *score) notef(format string, args ...any) {
	s.t.Logf("%s  %s", time.Now().Format(clock), fmt.Sprintf(format, args...))
}

func (s *score) violated(p promise, format string, args ...any) {
	s.update(func() { s.violations[p]++ })
	s.t.Errorf("%s  %s: %s", time.Now().Format(clock), p, fmt.Sprintf(format, args...))
}

func (s *score) played(round outage.Round) {
	s.update(func() {
		s.rounds++
		if len(round) > 1 {
			s.overlapping++
		}
		for _, f := range round {
			s.faults[f.Kind]++
		}
		s.round = fmt.Sprintf("round %d: %s", s.rounds, round)
		s.notef("%s", s.round)
	})
}

func (s *score) requested(stats lab.ClientStats) {
	stats.Errors = nil // their texts have no end
	s.update(func() { s.requests = s.requests.Add(stats) })
}

func (s *score) recovered(after, owed, bound time.Duration) {
	s.update(func() {
		if after > s.worst[bound].length {
			s.worst[bound] = gap{after, owed, s.round}
		}
	})
}

func (s *score) held()                  { s.update(func() { s.canaries++ }) }
func (s *score) reset(class resetClass) { s.update(func() { s.resets[class]++ }) }

func (s *score) measured(u usage) {
	s.update(func() { s.usage = append(s.usage, u) })
	s.notef("at rest: %s", u)
}

// checkCoverage fails a run whose checks had nothing to look at.
func (s *score) checkCoverage() {
	s.update(func() {
		if s.canaries == 0 || s.requests.Gets == 0 || s.resets[ofBroken] == 0 {
			s.t.Errorf("%d canaries were held, %d GETs answered and %d resets seen", s.canaries, s.requests.Gets, s.resets[ofBroken])
		}
	})
}

func (s *score) summarise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var text strings.Builder
	line := func(name, format string, args ...any) {
		fmt.Fprintf(&text, "\n%-12s%s", name, fmt.Sprintf(format, args...))
	}
	line(fmt.Sprint("seed ", s.seed), "%d rounds in %v, %d with faults that overlap", s.rounds, time.Since(s.began).Round(time.Second), s.overlapping)
	name := "faults"
	for _, kind := range kinds {
		if count := s.faults[kind.name]; count > 0 {
			line(name, "%3d %s", count, kind.name)
			name = ""
		}
	}
	r := s.requests
	line("requests", "%d GETs and %d failed, %d writes and %d failed, %d dials, %d relists", r.Gets, r.FailedGets, r.Writes, r.FailedWrites, r.Dials, r.Relists)
	for _, bound := range []time.Duration{plainBound, slowBound} {
		worst := s.worst[bound]
		line("recovery", "worst %.1f s (%.1f s with a responsive backend to be had, of %.0f s allowed), by %s",
			worst.length.Seconds(), worst.owed.Seconds(), bound.Seconds(), worst.round)
	}
	line("resets", "%d on broken backends, %d on lagging ones, %d on healthy ones; %d canaries held", s.resets[ofBroken], s.resets[ofLagging], s.resets[ofHealthy], s.canaries)
	if n := len(s.usage); n > 0 {
		line("first", "%s", s.usage[0])
		line("halfway", "%s", s.usage[n/2])
		line("last", "%s", s.usage[n-1])
	}
	var broken []string
	for _, p := range []promise{recovery, resets, lastKnownGood, flatness, settling} {
		broken = append(broken, fmt.Sprint(p, " ", s.violations[p]))
	}
	line("violations", "%s", strings.Join(broken, ", "))
	s.t.Logf("%s", text.String())
}
