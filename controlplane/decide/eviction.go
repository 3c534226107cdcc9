package decide

import "github.com/apivip/apivip/controlplane/model"

// evictionState is the second of a backend's two state machines.
//
//	  .------------------ hard ------------------.
//	idle --- soft ---> waiting --- the wait ends --+--> done
//	  '----- drain --> pacing ---- its end -------'       |
//	  ^                                                   |
//	  '------ 10 s ------ retrying <--- sockets missed ---'
//
// From any state it becomes idle when the backend is in a route again. Waiting and
// pacing also end when their reason does, and done when early connections are found.
type evictionState int

const (
	idle     evictionState = iota
	waiting                // for a random time, so that the nodes do not all move at once
	pacing                 // each connection is reset at a quiet moment
	done                   // no socket can have reached the backend since
	retrying               // the last one may have missed sockets
)

type eviction struct {
	state evictionState
	until model.Instant  // while waiting or retrying
	order model.Eviction // while pacing
}

// possible reports whether connections may be left, and a reset may be tried.
func (e *eviction) possible() bool { return e.state != done && e.state != retrying }

func (e *eviction) becomeIdle()                       { *e = eviction{state: idle} }
func (e *eviction) becomeWaiting(until model.Instant) { *e = eviction{state: waiting, until: until} }
func (e *eviction) becomePacing(order model.Eviction) { *e = eviction{state: pacing, order: order} }
func (e *eviction) becomeDone()                       { *e = eviction{state: done} }

func (e *eviction) becomeRetrying(now model.Instant) {
	*e = eviction{state: retrying, until: now.Add(evictionRetry)}
}

// callOff ends that state, if it is the present one.
func (e *eviction) callOff(state evictionState) {
	if e.state == state {
		e.becomeIdle()
	}
}
