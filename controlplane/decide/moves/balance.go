package moves

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const (
	// With this much for each agent, at most 50 nodes a second begin to move their daemons.
	balancePerAgent = 20 * time.Millisecond
	// After this many passes, a socket that is never idle or a program that will not stay is left alone.
	balancePasses = 3
	// A server that a new agent finds within this time is taken to have its share of clients.
	serversFoundWithin = 15 * time.Second
)

// A server that returns gets no clients by itself, as they keep their connections for days. This
// file says when to move some there, and decide.Surplus says which.
//
//	any state         -- a server is gained, or the config changes ----> uneven
//	uneven            -- all is well ----------------------------------> resting
//	resting           -- its time is up, and all backends pass again --> moving
//	resting or moving -- trouble, or the routes change ----------------> uneven
//	moving            -- a pass ends, and another has to check it -----> resting
//	moving            -- a pass finds nothing to move, or is the last -> even
type balanceState int

const (
	even balanceState = iota
	uneven
	resting
	moving
)

type balance struct {
	state   balanceState
	steered []netip.AddrPort // where dials went at the last step
	distant int              // how many backends they avoided for being in another zone
	due     model.Instant    // when resting ends
	order   model.MoveOrder  // while moving
	passes  int              // since a server was last gained

	// loads estimates how many of all nodes' connections each backend has, where 1 is an even
	// share. All nodes see the same servers come and go, so they reach the same figures.
	loads  map[netip.AddrPort]float64
	evenAt model.Instant
}

// Reconfigured has the balance checked again, as the new config may name other commands.
func (m *Mover) Reconfigured() { m.balance.becomeUneven() }

// Load returns a backend's estimated share of the whole cluster's connections, where 1 is even.
func (m *Mover) Load(backend netip.AddrPort) float64 { return m.balance.loads[backend] }

func (b *balance) becomeUneven() { b.state, b.passes = uneven, 0 }

func (b *balance) interrupt() { b.state = min(b.state, uneven) }

func (b *balance) follow(routes []model.Route) {
	var (
		steered []netip.AddrPort
		distant int
	)
	for _, route := range routes {
		distant += len(route.Distant)
		for _, address := range slices.Concat(route.Node, route.Pods) {
			if !slices.Contains(route.Distant, address) && !slices.Contains(steered, address) {
				steered = append(steered, address)
			}
		}
	}
	switch isNew := func(a netip.AddrPort) bool { return !slices.Contains(b.steered, a) }; {
	case slices.ContainsFunc(steered, isNew) || distant > b.distant:
		b.becomeUneven()
	case !slices.Equal(steered, b.steered):
		b.interrupt()
	}
	b.steered, b.distant = steered, distant
}

func (b *balance) assumeEven(now model.Instant) {
	b.loads, b.evenAt = map[netip.AddrPort]float64{}, now
	for _, address := range b.steered {
		b.loads[address] = 1
	}
}

// scatter shares out the load of a backend that has lost its connections.
func (b *balance) scatter(lost netip.AddrPort) {
	heirs := slices.DeleteFunc(slices.Clone(b.steered), func(a netip.AddrPort) bool { return a.Addr().Is4() != lost.Addr().Is4() })
	if b.loads[lost] == 0 || len(heirs) == 0 || slices.Contains(heirs, lost) {
		return
	}
	for _, heir := range heirs {
		b.loads[heir] += b.loads[lost] / float64(len(heirs))
	}
	delete(b.loads, lost)
}

func (b *balance) moved(e model.Moved, now model.Instant) {
	if b.state != moving || e.Order != b.order {
		return
	}
	b.passes++
	lastPass := e.Finished && e.Sockets == 0 || b.passes == balancePasses
	if e.Finished || lastPass {
		b.assumeEven(now)
	}
	if lastPass {
		b.state = even
		return
	}
	b.state, b.due = resting, now.Add(time.Duration(b.passes)*retryStep)
}

func (b *balance) advance(s *View) {
	b.follow(s.Routes)
	if len(b.loads) == 0 || s.Uptime < serversFoundWithin {
		b.assumeEven(s.Now)
	}
	for _, address := range s.Emptied {
		b.scatter(address)
	}
	switch {
	case s.RebalanceAfter == 0 || s.DryRun:
		b.becomeUneven()
	case b.state == even:
	case !s.Steady:
		b.interrupt()
	case b.state == uneven:
		b.state, b.due = resting, s.Now.Add(s.RebalanceAfter+time.Duration(s.Random.Int64N(int64(s.Budget.All(balancePerAgent)))))
		s.WakeAt(b.due)
	case b.state == resting && s.Recheck(b.due):
		b.state, b.order = moving, s.beginPass(model.Balance, netip.AddrPort{})
		b.order.Seed = uint64(b.evenAt)
	}
}
