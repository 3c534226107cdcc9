// Package schedule records when a backend was last probed, and which probes are wanted sooner than routine.
package schedule

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A burst of hints brings at most one /readyz in this time.
const hurriedPeriod = time.Second

// Times says when a probe of one kind last began and ended, and when the next is wanted. Zero means never.
type Times struct {
	Out                  bool // a probe is under way
	Began, Ended, Wanted model.Instant
}

// Schedule is the state of one backend.
type Schedule struct {
	readyz, read, handshake, dial Times

	out        int           // how many probes of any kind are under way
	hurried    model.Instant // when ReadyzSoon last had a probe wanted
	burst      int
	readPassed bool
}

// Readyz returns the times of /readyz.
func (s *Schedule) Readyz() Times { return s.readyz }

// Read returns the times of quorum reads.
func (s *Schedule) Read() Times { return s.read }

// Dial returns the times of dials.
func (s *Schedule) Dial() Times { return s.dial }

// Handshake returns the times of handshakes.
func (s *Schedule) Handshake() Times { return s.handshake }

// Busy reports whether any probe is under way.
func (s *Schedule) Busy() bool { return s.out > 0 }

// Burst returns the number of dials since the last answer.
func (s *Schedule) Burst() int { return s.burst }

func (s *Schedule) of(check model.Check) *Times {
	switch check {
	case model.Readyz:
		return &s.readyz
	case model.Quorum:
		return &s.read
	case model.Handshake:
		return &s.handshake
	case model.Dial:
		return &s.dial
	}
	return new(Times)
}

// Begin notes that a probe is ordered.
func (s *Schedule) Begin(check model.Check, now model.Instant) {
	t := s.of(check)
	t.Out, t.Began, t.Wanted = true, now, 0
	s.out++
	if check == model.Dial {
		s.burst++
	}
}

// End notes that a probe is over.
func (s *Schedule) End(check model.Check, now model.Instant) {
	t := s.of(check)
	t.Out, t.Ended = false, now
	s.out = max(0, s.out-1)
}

// Want asks for a /readyz or a dial at that time.
func (s *Schedule) Want(check model.Check, at model.Instant) { s.of(check).Wanted = at }

// LookAfresh makes the next /readyz count as the first.
func (s *Schedule) LookAfresh(now model.Instant) { s.readyz.Ended, s.readyz.Wanted = 0, now }

// ReadyzSoon asks for an early /readyz, but at a limited rate, since hints can come in floods.
func (s *Schedule) ReadyzSoon(now model.Instant) {
	if s.readyz.Wanted != 0 {
		return
	}
	if s.hurried != 0 {
		now = max(now, s.hurried.Add(hurriedPeriod))
	}
	s.readyz.Wanted, s.hurried = now, now
}

// StartBurst asks for a dial at that time, unless an earlier dial is still unanswered.
func (s *Schedule) StartBurst(at model.Instant) {
	if s.burst == 0 {
		s.dial.Wanted = at
	}
}

// EndBurst notes that the backend has answered.
func (s *Schedule) EndBurst() { s.burst = 0 }

// NoteRead takes the result of a quorum read.
func (s *Schedule) NoteRead(result model.Result) { s.readPassed = result == model.Passed }

// ReadPassedAfter reports whether the latest quorum read passed, and ended after that time.
func (s *Schedule) ReadPassedAfter(t model.Instant) bool { return s.readPassed && s.read.Ended > t }

// ReadFailed reports whether the latest quorum read failed.
func (s *Schedule) ReadFailed() bool { return s.read.Ended != 0 && !s.readPassed }

// OwesReadyz reports whether a failed read has yet to be followed by a /readyz.
// Another read must wait for that, or reads could take every slot.
func (s *Schedule) OwesReadyz() bool { return s.ReadFailed() && (s.readyz.Wanted != 0 || s.readyz.Out) }
