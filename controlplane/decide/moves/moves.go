// Package moves orders the cuts that apivip chooses to make, although no server has failed or is drained.
//
// There are three kinds: early.go moves connections that were made before their VIP was steered,
// balance.go gives a server that has returned its share of clients, and handback.go returns the
// daemons to their load balancer before an uninstall.
package moves

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide/budget"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	// A pass lasts for this many samples of the requests in flight.
	samplesPerPass = 12
	// Each further pass waits this much longer than the last.
	retryStep = 20 * time.Second
)

// View is what the node believes at one step.
type View struct {
	Now       model.Instant
	Routes    []model.Route
	Adoptions []model.Adoption
	Backends  []Backend

	DryRun bool
	Calm   bool // no shared failure is going on, or has just ended
	Steady bool // it is calm, no packets are being lost, and no backend is in trouble

	RebalanceAfter time.Duration // zero if no connection may move for balance
	Uptime         time.Duration // of this agent
	SamplePeriod   time.Duration
}

// Backend is one address of an apiserver.
type Backend struct {
	Address netip.AddrPort
	Routed  bool
	Emptied bool // it has lost its connections, to a shutdown or an eviction

	// These describe its probes of /readyz.
	Passing, Probing       bool
	ProbeBegan, ProbeEnded model.Instant
}

// Orders is what follows from a View.
type Orders struct {
	Moves   []model.MoveOrder // all that should be under way
	Probes  []model.Probe     // of load balancers
	Recheck []netip.AddrPort  // backends that need a fresh probe
	Wake    model.Instant     // zero if no step is needed
}

// Mover holds the state of all three kinds.
type Mover struct {
	budget *budget.Budget
	random *rand.Rand

	early    []*earlyVIP
	balance  balance
	handBack handBack
}

// New returns a Mover that has nothing to move yet.
func New(budget *budget.Budget, random *rand.Rand) *Mover {
	return &Mover{budget: budget, random: random}
}

// Step decides which moves should be under way.
func (m *Mover) Step(view View) Orders {
	s := step{View: view, budget: m.budget, random: m.random}
	for _, v := range m.early {
		v.advance(&s)
	}
	m.balance.advance(&s)
	m.handBack.advance(&s)
	return s.orders
}

// Moved takes the end of an order.
func (m *Mover) Moved(e model.Moved, now model.Instant) {
	m.earlyMoved(e, now)
	m.balance.moved(e, now)
	m.handBack.moved(e)
}

// step collects the orders of one Step.
type step struct {
	View
	budget *budget.Budget
	random *rand.Rand
	orders Orders
}

func (s *step) wakeAt(t model.Instant) {
	if t > s.Now && (s.orders.Wake == 0 || t < s.orders.Wake) {
		s.orders.Wake = t
	}
}

// probedSince reports whether that time has come and every backend in use has been probed since. It
// asks for the probes that are missing, as a worker's last probe may be a minute old. A quorum read
// would not do here: a read that hangs looks like a failure of all backends, and holds up evictions.
func (s *step) probedSince(due model.Instant) bool {
	if s.Now < due {
		s.wakeAt(due)
		return false
	}
	stale := func(b Backend) bool { return b.Routed && b.ProbeEnded < due }
	for _, b := range s.Backends {
		if stale(b) && !b.Probing {
			s.orders.Recheck = append(s.orders.Recheck, b.Address)
		}
	}
	return !slices.ContainsFunc(s.Backends, stale)
}

// beginPass returns the order for a pass that begins now.
func (s *step) beginPass(purpose model.Purpose, vip netip.AddrPort) model.MoveOrder {
	return model.MoveOrder{Purpose: purpose, VIP: vip, Spread: s.budget.Jitter(), Deadline: s.Now.Add(samplesPerPass * s.SamplePeriod)}
}
