package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A draining backend is healthy, so its connections can be moved at leisure, each when
// it has nothing to lose. The witness is a quorum read through a backend that they can
// go to. Whatever lapses calls it off: the drain, that backend, or the quorum.

type drain struct {
	annotation string        // on its Node; empty while it is not drained
	lapses     model.Instant // set while that Node is gone
	windowEnds model.Instant
	readWanted model.Instant // since when it has been waiting for that quorum read
}

func (d *drain) on() bool { return d.annotation != "" }

// follow takes the word of the backend's Node.
func (d *drain) follow(annotation string) { d.annotation, d.lapses = annotation, 0 }

// serverReplaced ends a drain whose Node is gone. The server went away and came back,
// so it is not the one that was drained.
func (d *drain) serverReplaced(now model.Instant) {
	if d.lapses != 0 {
		d.lapses = now
	}
}

func (d *drain) expire(now model.Instant) {
	if d.lapses != 0 && now >= d.lapses {
		d.follow("")
	}
}

// followDrains goes by the Node that has the address now. A drain is that Node's: it
// outlasts its deletion, and ends when another Node takes its place.
func (p *pool) followDrains() {
	machines := slices.Clone(p.machines[model.SourceNode])
	slices.Reverse(machines)
	for _, b := range p.backends {
		i := slices.IndexFunc(machines, func(m model.Machine) bool { return slices.Contains(m.Addresses, b.address.Addr()) })
		if i >= 0 {
			b.drain.follow(machines[i].Drain)
		} else if b.drain.on() && b.drain.lapses == 0 {
			b.drain.lapses = p.now.Add(teardownLasts)
		}
	}
}

func (p *pool) pace() {
	for _, b := range p.backends {
		d, e := &b.drain, &b.eviction
		if !d.on() {
			d.windowEnds = 0
		} else if d.windowEnds == 0 {
			d.windowEnds = p.now.Add(p.window())
		}
		targets := p.targetsFrom(b)
		if b.status.state != model.Draining || !b.served() || !e.possible() || p.routed(b) || len(targets) == 0 {
			e.callOff(pacing)
			d.readWanted = 0
			continue
		}
		if e.order.DryRun != p.dryRun() {
			e.callOff(pacing)
		}
		if e.state != pacing {
			p.startPacing(b, targets)
		}
		if e.state == pacing {
			p.plan.Paced = append(p.plan.Paced, e.order)
		}
	}
}

// window is the time that is left of a drain which this agent has just seen.
func (p *pool) window() time.Duration {
	if p.justStarted() { // it may have begun before the agent did
		return p.shortWindow()
	}
	return p.settings.DrainWindow
}

// shortWindow is what a drain gets that has been held up.
func (p *pool) shortWindow() time.Duration { return p.settings.DrainWindow / 3 }

// targetsFrom returns where a backend's connections can go. It leaves out what may be a
// load balancer, which would lead straight back.
func (p *pool) targetsFrom(from *backend) []*backend {
	return filter(p.elsewhere(from), func(b *backend) bool {
		direct := b.origin.discovered || !from.origin.discovered
		return !p.shared.ongoing() && b.status.state == model.Active && b.passing() && direct && b.ipv4() == from.ipv4()
	})
}

// startPacing waits for a witness. Each connection's turn falls in the first half of the
// drain's window, which leaves it time to wait for a pause between requests. The deadline
// is short of the window's end, and differs from node to node.
func (p *pool) startPacing(b *backend, targets []*backend) {
	d := &b.drain
	if !p.shared.calm(p.now) {
		d.readWanted = 0 // a read from before may have been discarded
		return
	}
	d.readWanted = cmp.Or(d.readWanted, p.now)
	i := slices.IndexFunc(targets, func(t *backend) bool { return t.schedule.readPassed && t.schedule.lastRead > d.readWanted })
	if i < 0 {
		p.seekWitness(p.elsewhere(b), inTurn)
		return
	}
	d.readWanted = 0
	left := max(d.windowEnds.Sub(p.now), p.shortWindow())
	b.eviction.becomePacing(model.Eviction{
		Pool: p.id, Backend: b.address, Force: model.Paced, Reason: b.status.reason, Witness: targets[i].address, DryRun: p.dryRun(),
		Spread: left / 2, Deadline: p.now.Add(left*16/20 + time.Duration(p.random.Int64N(int64(left*3/20)+1))),
	})
}
