package decide_test

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// connection models the watches through one backend. While that has no quorum they
// stay open and say nothing.
type connection struct {
	via     netip.AddrPort
	leases  map[string]model.Report // nil before the list
	busyTil model.Instant           // events keep their order
	waiting bool
}

// The first has three sources, and both have the heartbeats.
var watchesOnConnection = [2]int{4, 1}

func (n *node) usable(address netip.AddrPort) bool {
	s := n.w.server(address)
	return n.reaches(s) && n.w.works(s) && !n.w.credentialsBad
}

func (n *node) moveWatches(watches model.Watches) {
	for i, via := range watches.Via {
		if l := &n.connections[i]; l.via != via {
			delay := n.w.hop()
			if l.via.IsValid() {
				delay += n.w.upTo(watches.Spread)
				n.restartWatches(i, watches.Spread)
			}
			*l = connection{via: via, waiting: true}
			n.later(delay, func() { n.resume(i, via) })
		}
	}
}

// restartWatches counts a list and a watch for each that is not about to restart already.
func (n *node) restartWatches(i int, spread time.Duration) {
	for ; n.restarting[i] < watchesOnConnection[i]; n.restarting[i]++ {
		n.later(n.w.upTo(spread), func() {
			n.restarting[i]--
			n.w.request()
			n.w.request()
		})
	}
}

func (n *node) resume(i int, via netip.AddrPort) {
	if l := &n.connections[i]; l.via == via {
		l.waiting = false
		n.syncWatches(i, "")
	}
}

func (n *node) sync() { n.syncRenewed("") }

func (n *node) syncRenewed(renewed string) {
	if n.life != nil {
		n.syncWatches(0, renewed)
		n.syncWatches(1, renewed)
	}
}

func (n *node) syncWatches(i int, renewed string) {
	w, l := n.w, &n.connections[i]
	via := l.via
	if l.waiting || !via.IsValid() {
		return
	}
	if !n.usable(via) {
		l.waiting = true
		n.later(100*time.Millisecond, func() { n.resume(i, via) })
		return
	}

	var events []model.Event
	if i == 0 && renewed == "" {
		events = append(w.objects(), n.services()...)
	}
	names := slices.Sorted(maps.Keys(w.leases))
	heartbeats := model.Nominated{Source: model.SourceHeartbeat}
	for _, name := range names {
		heartbeats.Backends = append(heartbeats.Backends, w.leases[name].Address)
	}
	events = append(events, heartbeats)
	for _, name := range names {
		e := model.Reported{Report: w.leases[name], Via: via}
		switch {
		case l.leases == nil:
			e.Delivery = model.Listed
		case l.leases[name] != e.Report:
			e.Delivery = model.Changed
		case name == renewed:
			e.Delivery = model.Renewed
		default:
			continue
		}
		events = append(events, e)
	}
	l.leases = maps.Clone(w.leases)

	l.busyTil = max(l.busyTil, w.now.Add(w.hop()+w.upTo(w.lag)))
	n.later(l.busyTil.Sub(w.now), func() {
		for _, event := range events {
			if n.connections[i].via == via {
				n.deliver(event)
			}
		}
	})
}

func (w *world) objects() []model.Event {
	machines := model.Machines{Source: model.SourceNode}
	for _, s := range w.servers {
		if s.hasNode {
			machines.Nodes = append(machines.Nodes, model.Machine{Name: s.name, Addresses: []netip.Addr{s.address.Addr()}, Drain: s.drain})
		}
	}
	return []model.Event{
		model.Counted{Nodes: w.size},
		model.ServiceFound{Addresses: []netip.AddrPort{service}},
		model.Nominated{Source: model.SourceEndpoints, Backends: addressesOf(w.listed)},
		machines,
	}
}

func (n *node) services() (events []model.Event) {
	for _, pool := range n.settings.Pools() {
		if pool.Service != "" {
			e := model.Nominated{Pool: pool, Source: model.SourceEndpoints, Backends: addressesOf(n.w.endpoints), Nodes: map[netip.AddrPort]string{}}
			for _, s := range n.w.endpoints {
				e.Nodes[s.address] = s.host
			}
			events = append(events, e)
		}
	}
	return events
}

// write stores a report, and renews it, for as long as it is the latest.
func (n *node) write(report model.Report) {
	w := n.w
	if n.written != report {
		return
	}
	if w.now < n.pausedUntil || !slices.ContainsFunc(n.plan.Heartbeat.Via, n.usable) {
		n.later(100*time.Millisecond, func() { n.write(report) })
		return
	}
	if w.leases[report.Node] != report {
		w.trace("heartbeat of %s: %s %s", report.Node, report.Health, report.Cause)
	}
	w.leases[report.Node] = report
	for _, other := range w.nodes {
		other.syncRenewed(report.Node)
	}
	n.later(model.HeartbeatPeriod, func() { n.write(report) })
}
