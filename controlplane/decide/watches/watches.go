// Package watches decides through which backends the agent watches the API, and how it reads the sources.
//
// An apiserver that has lost etcd holds a watch open and says nothing. So the agent watches the
// heartbeats through two servers, and moves a watch when probes show that its backend is bad.
package watches

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide/budget"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	// An agent that has no watch of the heartbeats left restarts one within this time, whatever the rate limit.
	lastWatchWithin = 5 * time.Second
	// A new agent waits this long for heartbeats before it watches the sources itself.
	heartbeatsWithin = 2 * time.Second
)

// state is what a watch of the heartbeats has to do in order to be established.
//
//	any state              -- it is up ------------> established
//	established            -- it ends -------------> dropped
//	established or dropped -- it is moved ---------> resuming
//	dropped or resuming    -- it fails ------------> listing
//	resuming               -- it is moved again ---> listing
type state int

const (
	listing state = iota
	established
	dropped
	resuming
)

// Watches is the state of the agent's own watches.
type Watches struct {
	budget *budget.Budget
	random *rand.Rand

	via     [2]netip.AddrPort
	state   [2]state      // of the watch of the heartbeats through each
	lost    model.Instant // when one of those two was last lost or moved
	sources model.Reading

	firstVia  model.Instant // since when there has been a backend to ask
	attempted bool          // a first watch of the heartbeats is established, or has failed
	expected  bool          // the cluster has had heartbeats
	deafSince model.Instant // zero while some heartbeats are heard
}

// New returns the state of an agent that watches nothing yet.
func New(budget *budget.Budget, random *rand.Rand) *Watches {
	return &Watches{budget: budget, random: random}
}

// View is what the node believes at one step.
type View struct {
	Now model.Instant
	Choices

	Reports bool // this agent writes a heartbeat, so it has to watch the sources itself
	Claimed bool // the cluster has heartbeat Leases
	Heard   bool // some of them are being renewed
	Relayed bool // they carry all that a worker needs
}

// Step returns how the agent should be watching.
func (w *Watches) Step(view View) model.Watches {
	before := w.via
	w.expected = w.expected || view.Claimed
	w.pick(view.Choices, view.Now)
	if !w.expected {
		w.via[1] = netip.AddrPort{} // one watch is enough to see the first heartbeat
	}
	for slot := range w.via {
		if w.via[slot] != before[slot] && before[slot].IsValid() {
			w.moved(slot, view.Now)
		}
	}
	w.chooseReading(view)

	if !w.expected || w.Up() && view.Heard {
		w.deafSince = 0
	} else {
		w.deafSince = cmp.Or(w.deafSince, view.Now)
	}
	return model.Watches{Via: w.via, Heartbeats: w.heartbeatSpreads(), Sources: w.sources, Spread: w.budget.Spread()}
}

// Watching takes the news that a watch of the heartbeats is established, or has ended.
func (w *Watches) Watching(e model.Watching, now model.Instant) {
	if w.via[e.Slot] != e.Via {
		return
	}
	w.attempted = true
	switch {
	case e.Up:
		w.state[e.Slot] = established
	case w.state[e.Slot] == established:
		w.state[e.Slot], w.lost = dropped, now
	default:
		w.state[e.Slot] = listing
	}
}

// Up reports whether any watch of the heartbeats is established.
func (w *Watches) Up() bool { return slices.Contains(w.state[:], established) }

// Deaf reports whether heartbeats are expected, and none has been heard for a while.
func (w *Watches) Deaf(now model.Instant) bool {
	return w.deafSince != 0 && now.Sub(w.deafSince) >= lastWatchWithin
}

// PaidAt returns the end of the two rate-limit slots that a lost watch of the heartbeats
// costs: one for a list, and one for the watch.
func (w *Watches) PaidAt() model.Instant {
	if !w.expected || w.lost == 0 {
		return 0
	}
	return w.lost.Add(2 * w.budget.Gap())
}

func (w *Watches) moved(slot int, now model.Instant) {
	if was := w.state[slot]; was == established || was == dropped {
		w.state[slot] = resuming
	} else {
		w.state[slot] = listing
	}
	w.lost = now
}

func (w *Watches) chooseReading(view View) {
	if w.firstVia == 0 && w.via[0].IsValid() {
		w.firstVia = view.Now
	}
	switch waited := w.firstVia != 0 && view.Now.Sub(w.firstVia) >= heartbeatsWithin; {
	case !view.Reports && view.Relayed:
		w.sources = model.Relayed
	case view.Reports || w.sources != model.NotYet || w.attempted || waited:
		w.sources = model.Watched
	}
}

// heartbeatSpreads keeps to the rate limit, except on a node that has no watch left.
func (w *Watches) heartbeatSpreads() (spreads [2]time.Duration) {
	for slot, state := range w.state {
		switch {
		case !w.expected:
			spreads[slot] = w.budget.Spread()
		case state == resuming || state == established:
			spreads[slot] = w.budget.HeartbeatSpread()
		default:
			spreads[slot] = 2 * w.budget.HeartbeatSpread()
		}
	}
	if w.expected && !w.Up() {
		spreads[0] = min(spreads[0], lastWatchWithin)
	}
	return spreads
}
