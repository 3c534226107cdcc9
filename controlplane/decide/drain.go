package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A draining server is healthy, so its connections can be moved at leisure, each when
// it has nothing to lose. The witness is a quorum read through a backend that they can
// go to, or a heartbeat that has just come through one. Whatever lapses calls it off: the drain, that backend, or the quorum.

type drain struct {
	annotation string // on its Node; empty while it is not drained
	request    string // from the operator's latest command
	since      model.Instant
	lapses     model.Instant // set while that Node is gone
	windowEnds model.Instant
	readWanted model.Instant // since when it has been waiting for that witness
}

func (d *drain) on() bool { return d.annotation != "" }

// follow takes the word of the server's Node.
func (d *drain) follow(annotation string) { d.annotation, d.lapses = annotation, 0 }

// faultCleared ends a drain whose Node is gone, if the server went away and came back.
// It is not the one that was drained.
func (d *drain) faultCleared(f fault, now model.Instant) {
	if d.lapses != 0 && f != noFault && f <= stopping {
		d.lapses = now
	}
}

func (d *drain) expire(now model.Instant) {
	if d.lapses != 0 && now >= d.lapses {
		d.follow("")
	}
}

// followDrains goes by each server's Node. A drain outlasts that Node's deletion, and
// ends when another Node takes its name or its addresses.
func (p *pool) followDrains() {
	machines := p.machines[model.SourceNode]
	for _, s := range p.servers() {
		if i := slices.IndexFunc(machines, func(m model.Machine) bool { return m.Name == s.name }); i >= 0 {
			s.drain.follow(machines[i].Drain)
			s.drain.request = machines[i].DrainRequest
		} else if s.drain.on() && s.drain.lapses == 0 {
			s.drain.lapses = p.now.Add(teardownLasts)
		}
	}
}

func (p *pool) pace() {
	for _, s := range p.servers() {
		d := &s.drain
		if !d.on() {
			d.windowEnds = 0
		} else if d.windowEnds == 0 {
			d.since, d.windowEnds = p.now, p.now.Add(p.window())
		}
		waiting := false
		for _, b := range p.backendsOf(s) {
			waiting = p.paceBackend(b) || waiting
		}
		if !waiting {
			d.readWanted = 0
		}
	}
}

// paceBackend reports whether it is waiting for a witness.
func (p *pool) paceBackend(b *backend) (waiting bool) {
	e := &b.eviction
	if b.status.state != model.Draining || !b.served() || !e.possible() || p.routed(b) || len(p.targetsFrom(b)) == 0 {
		e.callOff(pacing)
		return false
	}
	if e.order.DryRun != p.dryRun() {
		e.callOff(pacing)
	}
	// A read from before a shared failure may have been discarded.
	calm := p.shared.calm(p.now)
	if e.state != pacing && calm {
		p.startPacing(b)
	}
	if e.state == pacing {
		p.plan.Paced = append(p.plan.Paced, e.order)
	}
	return e.state != pacing && calm
}

// window is the time that is left of a drain which this agent has just seen.
func (p *pool) window() time.Duration {
	if p.justStarted() { // it may have begun before the agent did
		return p.shortWindow()
	}
	return p.wholeWindow()
}

func (p *pool) wholeWindow() time.Duration {
	return model.DrainWindowFor(p.settings.DrainWindow, p.budget.nodes)
}

// shortWindow is what a drain gets that has been held up.
func (p *pool) shortWindow() time.Duration { return p.wholeWindow() / 3 }

// targetsFrom returns where a backend's connections can go. It leaves out what may be a
// load balancer, which would lead straight back.
func (p *pool) targetsFrom(from *backend) []*backend {
	return filter(p.elsewhere(from.server), func(b *backend) bool {
		direct := !p.mayBeBalancer(b) || p.mayBeBalancer(from)
		return !p.shared.ongoing() && b.status.state == model.Active && b.passing() && direct && b.ipv4() == from.ipv4()
	})
}

// startPacing waits for a witness. Each connection's turn falls in the first half of the
// drain's window, which leaves it time to wait until it is idle. The deadline
// is short of the window's end, and differs from node to node.
func (p *pool) startPacing(b *backend) {
	d, targets := &b.server.drain, p.targetsFrom(b)
	d.readWanted = cmp.Or(d.readWanted, p.now)
	i := slices.IndexFunc(targets, func(t *backend) bool { return t.quorumAt >= d.readWanted })
	if i < 0 {
		p.seekWitness(p.elsewhere(b.server), inTurn)
		return
	}
	left := max(d.windowEnds.Sub(p.now), p.shortWindow())
	b.eviction.becomePacing(model.Eviction{
		Pool: p.id, Backend: b.address, Force: model.Paced, Ground: model.DrainedServer, Reason: b.status.reason,
		Witness: targets[i].address, DryRun: p.dryRun(),
		Spread: left / 2, Deadline: p.now.Add(left*16/20 + time.Duration(p.random.Int64N(int64(left*3/20)+1))),
	})
}

func (p *pool) describeDrain(s *server) model.Drain {
	if !s.drain.on() {
		return model.Drain{}
	}
	return model.Drain{Since: s.drain.since, Request: s.drain.request, Unmatched: p.drainUnmatched(s)}
}

// drainUnmatched reports whether a server has a drain that this node cannot follow, as it
// does not know which of the addresses in use is that server's.
func (p *pool) drainUnmatched(s *server) bool {
	return s.drain.on() && !slices.ContainsFunc(p.backendsOf(s), (*backend).served) &&
		p.some(func(b *backend) bool { return b.server.name == "" && p.routed(b) })
}

func (p *pool) warnOfBlindDrain() {
	for _, s := range p.servers() {
		if p.drainUnmatched(s) {
			p.warn("drain-unmatched",
				s.name+" is drained, but this node reaches none of its Node's addresses, and those that it uses may lead there too",
				"run an agent with --heartbeat beside each apiserver, which tells its other addresses")
			return
		}
	}
}
