// Package moves orders the cuts that apivip chooses to make, although no server has failed or is drained.
//
// There are four kinds: early.go moves connections that were made before their VIP was steered,
// balance.go gives a server that has returned its share of clients, handback.go returns the
// daemons to their load balancer before an uninstall, and renumber.go follows a change of the node's address.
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
	Emptied   []netip.AddrPort // the backends that have lost their connections, to a shutdown or an eviction

	DryRun bool
	Blind  bool // the agent cannot tell which servers are ready, so it steers no address that works without it
	Calm   bool // no shared failure is going on, or has just ended
	Steady bool // it is calm, no packets are being lost, and no backend is in trouble

	RebalanceAfter time.Duration // zero if no connection may move for balance
	Uptime         time.Duration // of this agent
	SamplePeriod   time.Duration

	Budget *budget.Budget
	Random *rand.Rand
	WakeAt func(model.Instant)
	// Recheck has each backend in use probed after that time, and reports whether all of them have been.
	Recheck func(model.Instant) (done bool)
	// PassedSince reports whether a backend in use has passed a probe that began at that time or later.
	PassedSince func(model.Instant) bool
	// Redial has the backends of one family on other machines dialled after that time, and reports whether one has answered.
	Redial func(after model.Instant, ipv4 bool) (answered bool)
}

// beginPass returns the order for a pass that begins now.
func (s *View) beginPass(purpose model.Purpose, vip netip.AddrPort) model.MoveOrder {
	return model.MoveOrder{Purpose: purpose, VIP: vip, Spread: s.Budget.Jitter(), Deadline: s.Now.Add(samplesPerPass * s.SamplePeriod)}
}

// Mover holds the state of all four kinds. The zero value has nothing to move.
type Mover struct {
	early    []*earlyVIP
	balance  balance
	handBack handBack
	lost     []*lostAddress
}

// Step returns all the moves that should be under way, and the probes of load balancers that begin now.
func (m *Mover) Step(s *View) (orders []model.MoveOrder, probes []model.Probe) {
	for _, v := range m.early {
		probes = append(probes, v.advance(s)...)
		if v.order.Purpose != "" {
			orders = append(orders, v.order)
		}
	}
	m.balance.advance(s)
	if m.balance.state == moving {
		orders = append(orders, m.balance.order)
	}
	if s.Now < m.handBack.until && !s.DryRun && s.Calm {
		orders = append(orders, m.handBack.orders...)
	}
	return append(orders, m.renumber(s)...), probes
}

// Moved takes the end of an order.
func (m *Mover) Moved(e model.Moved, now model.Instant) {
	m.earlyMoved(e, now)
	m.balance.moved(e, now)
	m.lost = slices.DeleteFunc(m.lost, func(l *lostAddress) bool { return l.order == e.Order })
	m.handBack.orders = slices.DeleteFunc(m.handBack.orders, func(order model.MoveOrder) bool { return order == e.Order })
}
