package decide

import "github.com/apivip/apivip/controlplane/model"

// healthState is the first of a backend's two state machines.
//
//	untested ---- a pass ----> healthy <---- three passes over 5 s ----.
//	    |                         |                                    |
//	    '--- a condition is set --+--> failed ---- a pass ----> recovering
//	                                      ^-------- a failure ---------'
type healthState int

const (
	untested   healthState = iota // not admitted since the agent started
	healthy                       // admitted; it may have failed once since
	failed                        // a condition is set
	recovering                    // a condition is set, and probes begun since then pass
)

// fault is a kind of condition. The lower, the more severe, and the most severe decides.
type fault int

const (
	noFault  fault = iota
	foreign        // it shows another cluster's certificate
	removed        // its own agent says that its etcd member is gone
	silent         // no answer to dials, while another backend answers
	stopping       // it refuses, or says that it is shutting down
	unready        // its own agent says that it is not ready
	failing        // it connects, but probes fail or hang
)

// A condition keeps a backend out until probes clear it.
type condition struct {
	fault  fault
	reason string
}

// evidence is where a condition comes from. A later one from there replaces it.
type evidence int

const (
	byCertificate evidence = iota
	byReport
	byProbe
)

type health struct {
	state      healthState
	conditions [byProbe + 1]condition // none unless failed or recovering
	setAt      model.Instant          // the latest of them

	// While recovering:
	passes    int
	firstPass model.Instant
}

func (h *health) fault(by evidence) fault { return h.conditions[by].fault }

// failedBeforeStart reports whether all that is held against it was remembered, and none of it seen.
func (h *health) failedBeforeStart() bool { return h.state >= failed && h.setAt == 0 }

func (h *health) worst() (worst condition) {
	for _, c := range h.conditions {
		if c.fault != noFault && (worst.fault == noFault || c.fault < worst.fault) {
			worst = c
		}
	}
	return worst
}

// set makes it fail.
func (h *health) set(by evidence, c condition, now model.Instant) {
	h.conditions[by], h.setAt = c, now
	h.becomeFailed()
}

// probeFailed ends a recovery. One failure does not make a healthy backend fail.
func (h *health) probeFailed() {
	if h.state == recovering {
		h.becomeFailed()
	}
}

// probePassed returns the fault that this pass has cleared, if any.
func (h *health) probePassed(began, now model.Instant) (cleared fault) {
	switch {
	case h.state == untested:
		h.becomeHealthy()
	case h.state == healthy || began < h.setAt:
	case h.state == failed:
		h.becomeRecovering(now)
	default:
		if h.passes++; h.passes >= passesToRecover && began.Sub(h.firstPass) >= recoveryLasts {
			cleared = h.worst().fault
			h.becomeHealthy()
		}
	}
	return cleared
}

// copyCertificate takes over what another port on the machine has shown, or no longer shows.
func (h *health) copyCertificate(from *health, passing bool, now model.Instant) {
	switch c := from.conditions[byCertificate]; {
	case c == h.conditions[byCertificate]:
	case c.fault != noFault:
		h.set(byCertificate, c, now)
	default:
		if h.conditions[byCertificate] = c; h.worst().fault != noFault {
			return
		}
		if h.becomeUntested(); passing {
			h.becomeHealthy()
		}
	}
}

func (h *health) becomeUntested() { *h = health{state: untested, setAt: h.setAt} }
func (h *health) becomeHealthy()  { *h = health{state: healthy, setAt: h.setAt} }
func (h *health) becomeFailed()   { h.state, h.passes = failed, 0 }

func (h *health) becomeRecovering(now model.Instant) {
	h.state, h.passes, h.firstPass = recovering, 1, now
}
