// Package eviction is the state machine that says how far the reset of a backend's connections has got.
//
//	Idle or Pacing -- Wait, for a soft eviction --------> Waiting
//	Idle or Waiting -- Pace, for a drain ---------------> Pacing
//	any state -- Finish, when the reset is ordered, or
//	             a drain has moved every connection ----> Done
//	any state -- Retry, when sockets were missed -------> Retrying
//	any state -- Reset or CallOff ----------------------> Idle
//
// The pool resets it when the backend is in a route again, and when a retry is due. Waiting and
// Pacing are called off when their reason ends, and Done when more connections are found.
package eviction

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// RetryAfter is the pause before a reset that may have missed sockets is made again.
const RetryAfter = 10 * time.Second

// State is a backend's place in the diagram.
type State int

// The states.
const (
	Idle     State = iota
	Waiting        // for a random time, so that the nodes do not all move at once
	Pacing         // each connection is reset at a quiet moment
	Done           // no socket can have reached the backend since the reset
	Retrying       // the last reset may have missed sockets
)

// Progress is the state of one backend. The zero value is Idle.
type Progress struct {
	state State
	until model.Instant
	order model.Eviction
}

// State returns the present state.
func (p *Progress) State() State { return p.state }

// Until returns when Waiting or Retrying ends.
func (p *Progress) Until() model.Instant { return p.until }

// Order returns the eviction that is being paced.
func (p *Progress) Order() model.Eviction { return p.order }

// Possible reports whether connections may be left, and a reset may be tried now.
func (p *Progress) Possible() bool { return p.state != Done && p.state != Retrying }

// Wait begins the random wait before a soft eviction.
func (p *Progress) Wait(until model.Instant) { *p = Progress{state: Waiting, until: until} }

// Pace begins a drain.
func (p *Progress) Pace(order model.Eviction) { *p = Progress{state: Pacing, order: order} }

// Finish notes that no connection is left.
func (p *Progress) Finish() { *p = Progress{state: Done} }

// Retry notes that a reset has failed.
func (p *Progress) Retry(now model.Instant) {
	*p = Progress{state: Retrying, until: now.Add(RetryAfter)}
}

// Reset ends any state.
func (p *Progress) Reset() { *p = Progress{} }

// CallOff ends that state, if it is the present one.
func (p *Progress) CallOff(state State) {
	if p.state == state {
		p.Reset()
	}
}
