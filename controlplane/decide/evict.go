package decide

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// An eviction resets the live connections to a backend, so it takes all of:
//
//   - a condition that calls for one, and has lasted long enough;
//   - the backend out of every route, so that the redial goes elsewhere;
//   - a witness;
//   - if it is soft: no shared failure lately, and a random wait;
//   - if overload could explain it: no soft one of another server in the last minute.
//
// All of it is checked anew at each step, so whatever lapses calls it off.

// ration keeps one overload from spreading from server to server with its clients.
type ration struct {
	next  model.Instant
	spent *server       // on which; its other addresses need not wait
	moved model.Instant // when a soft eviction last found connections
}

func (r *ration) spend(s *server, now model.Instant) {
	r.next, r.spent = now.Add(softEvictionSpacing), s
}

func (r *ration) giveBack() { *r = ration{} }

// settle gives it back if no client was moved.
func (r *ration) settle(sockets int, now model.Instant) {
	if sockets > 0 {
		r.moved = now
	}
	if r.next = 0; r.moved != 0 {
		r.next = r.moved.Add(softEvictionSpacing)
	}
}

func (r *ration) allows(s *server) model.Instant {
	if r.spent == s {
		return 0
	}
	return r.next
}

func (p *pool) evict() {
	for _, b := range p.backends {
		if p.routed(b) {
			b.leftovers.drop()
		}
		e := &b.eviction
		if p.routed(b) || e.state == retrying && p.now >= e.until {
			e.becomeIdle()
		}
		order, due, wanted := p.evictionFor(b)
		if wanted {
			order.Witness = p.awaitWitness(b, order.Witness, due)
		}
		switch {
		case !wanted || p.now < due || !order.Witness.IsValid():
			e.callOff(waiting)
		case order.Force == model.Hard:
			p.evictNow(b, order)
		default:
			p.evictAfterWait(b, order)
		}
		p.wakeAt(e.until)
	}
}

// evictionFor returns the eviction that a backend's condition calls for, and from when.
// It may lack its witness.
func (p *pool) evictionFor(b *backend) (order model.Eviction, due model.Instant, wanted bool) {
	worst := b.health.worst()
	if worst.fault == noFault || !b.served() || !b.eviction.possible() || p.routed(b) {
		return order, 0, false
	}
	order = model.Eviction{Pool: p.id, Backend: b.address, Force: model.Hard, Ground: b.ground(), Reason: worst.reason, DryRun: p.dryRun()}

	if b.isOutsider() {
		order.Witness = b.membership.witness
		return order, p.now, order.Witness.IsValid()
	}
	if probed := b.health.conditions[byProbe]; probed.fault == silent && b.silence.test.Proven() {
		// While none works and others hang, it may only be the most overloaded of them.
		overload := p.shared.ongoing() && !p.some((*backend).passing) && p.some(func(o *backend) bool { return o.probes.last == model.Hung })
		order.Ground, order.Reason, order.Witness = model.SilentServer, probed.reason, b.silence.test.Witness()
		return order, p.now, !overload && b.silence.unconfirmed == 0
	}

	if worst == b.health.conditions[byReport] {
		order.Witness = b.server.report.witnessSince(p.now.Add(-witnessLasts - p.budget.jitter()))
	}
	// These two are hard only while their evidence is fresh. Later failures may be a new
	// server's, at the same address.
	if worst.fault == foreign && b.probes.last == model.Foreign || worst.fault == removed && order.Witness.IsValid() {
		return order, p.now, true
	}
	order.Force = model.Soft
	due, mayBeOverload := p.failuresCount(b, worst.fault), b.probes.sawHang || !b.probes.failures.Failing()
	switch {
	case worst.fault == unready && order.Witness.IsValid():
		due, mayBeOverload = p.now, b.server.report.cause == model.CauseFailing && mayBeOverload
	case b.freeze.test.Proven():
		due, mayBeOverload, order.Witness = p.now, false, b.freeze.test.Witness()
	case p.local.reporter == nil && b.server.report.saysReady(p.now):
		// Its agent may be pausing after a shared failure, which fell between this node's probes.
		due = max(due, b.probes.failures.FirstFailure().Add(longestPause))
	}
	if mayBeOverload {
		due = max(due, p.ration.allows(b.server))
	}
	return order, max(due, p.shared.pausedUntil), !p.shared.ongoing() && worst.fault != silent
}

var grounds = [...]model.Ground{
	foreign: model.ForeignServer, removed: model.RemovedServer, silent: model.SilentServer,
	stopping: model.StoppingServer, unready: model.UnreadyServer, failing: model.FailingServer,
}

func (b *backend) ground() model.Ground {
	worst := b.health.worst().fault
	if worst == unready && b.server.report.cause == model.CauseFrozen || worst == failing && b.freeze.test.Proven() {
		return model.FrozenServer
	}
	return grounds[worst]
}

// failuresCount returns when a backend's failures will have lasted long enough.
func (p *pool) failuresCount(b *backend, f fault) model.Instant {
	since := p.now
	if b.probes.failures.Failing() {
		since = b.probes.failures.FirstFailure()
	}
	switch {
	case f == stopping || b.probes.stopping():
		return since.Add(stopCountsAfter)
	case b.probes.sawError && !p.losses.lossy(p.now):
		return since.Add(errorsCountAfter)
	}
	return since.Add(hangCountsAfter)
}

// awaitWitness returns the one that an eviction has. Failing that it seeks one, just in
// time for it to be fresh when the eviction is due.
func (p *pool) awaitWitness(b *backend, given netip.AddrPort, due model.Instant) netip.AddrPort {
	p.wakeAt(due)
	if given.IsValid() {
		return given
	}
	if start := due.Add(-readyzTimeout); p.now < start {
		p.wakeAt(start)
		return netip.AddrPort{}
	}
	b.probes.expireWitness(p.staleWitness())
	failures := b.probes.failures
	if failures.NeedsWitness() {
		p.seekWitness(p.elsewhere(b.server), inTurn)
	}
	if !failures.Proven() {
		return netip.AddrPort{}
	}
	return failures.Witness()
}

func (p *pool) evictNow(b *backend, order model.Eviction) {
	b.eviction.becomeDone()
	p.plan.Evictions = append(p.plan.Evictions, order)
}

// evictAfterWait takes a soft eviction through its random wait. In a large cluster that
// is long enough for a server to recover, so the last failure must be a recent one.
func (p *pool) evictAfterWait(b *backend, order model.Eviction) {
	if b.eviction.state != waiting {
		b.eviction.becomeWaiting(p.now.Add(time.Duration(p.random.Int64N(int64(p.budget.jitter())))))
	}
	switch {
	case p.now < b.eviction.until:
	case order.Witness == b.server.report.witness || p.now.Sub(b.probes.failures.LastFailure()) <= routinePeriod:
		p.ration.spend(b.server, p.now)
		p.evictNow(b, order)
	case b.schedule.out == 0 && b.schedule.readyzWanted == 0:
		b.probeNow(p.now)
	}
}

func (p *pool) dryRun() bool { return p.settings.Mode != model.Evict }

func (p *pool) routed(b *backend) bool {
	return slices.ContainsFunc(p.plan.Routes, func(r model.Route) bool { return slices.Contains(r.Node, b.address) })
}

func (p *pool) evicted(e model.Evicted) {
	if e.Eviction.Force == model.Soft {
		p.ration.settle(e.Sockets, p.now)
	}
	b := p.find(e.Eviction.Backend)
	if b == nil {
		return
	}
	b.leftovers.note(e, p.now)
	switch {
	case e.Failed:
		b.eviction.becomeRetrying(p.now)
	case e.Eviction == b.eviction.order:
		b.eviction.becomeDone()
	}
}

// swept has an eviction that is done be made again, if its backend still calls for one.
func (p *pool) swept(e model.Swept) {
	for _, address := range e.Backends {
		if b := p.find(address); b != nil {
			b.eviction.callOff(done)
		}
	}
}

// reconsiderEvictions lets what was only a dry run be done, once the mode allows.
func (p *pool) reconsiderEvictions(mode model.Mode) {
	if mode == model.Evict && p.dryRun() {
		p.ration.giveBack()
		for _, b := range p.backends {
			b.eviction.becomeIdle()
		}
	}
}
