package decide

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/budget"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// pool is all that is believed of one pool of backends.
type pool struct {
	id         model.Pool
	kind       kind
	number     int   // in the kernel
	apiservers *pool // nil in their own
	random     *rand.Rand
	settings   model.Settings
	node       string       // this machine's name
	here       []netip.Addr // and its addresses
	zone       zone

	clock
	known
	startup    startup
	budget     budget.Budget
	shared     sharedFailure
	ration     ration
	losses     losses
	reporters  reporters
	relay      relay
	watches    watches
	local      local
	adoption   adoption
	balance    balance
	early      earlyVIPs
	handBack   handBack
	replays    replays
	spare      spareTurn
	comparison comparison

	plan model.Plan // the one being made
}

func newPool(id model.Pool, start Start, random *rand.Rand, apiservers *pool) *pool {
	p := &pool{
		id: id, kind: kindOf(id), apiservers: apiservers, random: random, settings: start.Settings, node: start.Node,
		clock: newClock(start.Now), known: newKnown(), budget: budget.New(start.Memory.Nodes, start.Incarnation != "" && !id.Extra(), random), reporters: reporters{},
	}
	if !p.kind.follows() {
		p.local = newLocal(start)
	}
	if !id.Extra() {
		p.adoption = newAdoption(start)
	}
	p.recall(start.Memory, start.Inherited)
	return p
}

// place gives a pool its number, and says how many share the request budget.
func (p *pool) place(number, sharers int) {
	p.number = number
	p.budget.Share(sharers)
}

// step is one decision. Each pass reads what those before it have concluded.
func (p *pool) step(now model.Instant, event model.Event) model.Plan {
	p.plan = model.Plan{}

	// What has happened.
	p.passTime(now)
	p.take(event)
	if p.kind.follows() {
		p.here = p.apiservers.here
		p.followAPIServers(event)
	}
	p.forget()
	p.followMembership()

	// Each backend's state, which decides its tier, and so where new dials and watches go.
	p.judge()
	p.settle()
	p.route()
	p.followCluster()

	// Which connections move. That takes a backend which is out of every route, and the
	// latest word on whether its failure is shared.
	p.followSharedFailure()
	p.evict()
	p.pace()
	p.publish()
	p.move()

	// Routine probes come last, as a witness has first call on this agent's turn.
	p.compare()
	p.tryUnready()
	p.orderProbes()
	p.testForFreeze()

	p.describe()
	return p.plan
}

// passTime discards what a stall of this process may have caused.
func (p *pool) passTime(now model.Instant) {
	elapsed, stalled := p.advance(now)
	if stalled == 0 {
		p.countAbsence(elapsed)
		return
	}
	p.shared.pause(now, stalled) // it may have slept through a shared failure
	p.dismissWitnesses()
	if p.slept == now {
		for _, b := range p.backends {
			b.silence.restart()
		}
	}
}

func (p *pool) take(event model.Event) {
	switch e := event.(type) {
	case model.Configured:
		p.reconsiderEvictions(e.Settings.Mode)
		p.settings = e.Settings
		p.mergeSources()
	case model.Nominated:
		if e.Pool == p.id && e.Source == model.SourceEndpoints {
			p.sliceRead(e)
		} else if e.Pool == p.id {
			p.nominated(e)
		}
	case model.Probed:
		if e.Probe.Pool == p.id {
			p.probed(e)
		}
	case model.Evicted:
		if e.Eviction.Pool == p.id {
			p.evicted(e)
		}
	case model.Inspected:
		if !p.id.Extra() {
			p.adoption.inspected(e)
		}
	case model.Swept:
		if !p.id.Extra() {
			p.swept(e)
			p.early.swept(e, p.now)
		}
	case model.Forget:
		p.forgetNow(e)
	case model.Hinted:
		p.hinted(e)
	default:
		if !p.kind.follows() {
			p.takeClusterEvent(event)
		}
	}
}

// takeClusterEvent is for the apiservers' pool. The others follow that.
func (p *pool) takeClusterEvent(event model.Event) {
	switch e := event.(type) {
	case model.Machines:
		if e.Source == model.SourceNode {
			p.nodesRead(e)
		} else {
			p.machinesListed(e)
		}
	case model.Watching:
		p.watching(e)
		p.replays.watching(e, p.now)
	case model.Claimed:
		p.claimed(e)
	case model.ServiceFound:
		p.serviceFound(e)
	case model.Reported:
		p.heartbeatHeard(e)
		p.reported(e)
		p.sampleHeard(e)
	case model.OwnEndpoint:
		p.comparison.ownEndpointIs(e)
	case model.Compared:
		p.compared(e)
	case model.Counted:
		p.budget.Count(e.Nodes)
	case model.Located:
		p.here = e.Addresses
	case model.Zoned:
		p.zone.follow(e)
	case model.Moved:
		p.moved(e)
	case model.HandBackWanted:
		p.handBack.begin(e, p.now)
	case model.TurnWanted:
		p.spare.want(p.now)
	}
}

func (p *pool) probed(e model.Probed) {
	switch e.Probe.Check {
	case model.EtcdHealth, model.EtcdMembership:
		p.local.etcdChecked(p.now, e, p.trusts(e))
		return
	case model.Requests:
		p.local.reporter.Sampled(e)
		return
	case model.Balancer:
		p.balancerChecked(e)
		return
	case model.Loss:
		p.linkTested(e)
	}
	b := p.find(e.Probe.Backend)
	if b == nil {
		return
	}
	b.schedule.ended(e.Probe, p.now)
	wasOutOfReach, wasHealthy := b.outOfReach(), b.healthy()
	switch {
	case b.isOutsider(): // the probe began before that was known
	case !p.trusts(e):
		b.schedule.repeat(e.Probe, p.now)
	case e.Probe.Check == model.Dial:
		p.dialEnded(b, e)
	case e.Probe.Anonymous:
		p.certificateSeen(b, e)
	case e.Probe.Check == model.Readyz:
		p.readyzEnded(b, e)
	case e.Probe.Check == model.Quorum:
		p.readEnded(b, e)
	case e.Probe.Check == model.Handshake:
		p.handshakeEnded(b, e)
	}
	if b.outOfReach() != wasOutOfReach || b.healthy() && !wasHealthy {
		p.mergeSources() // other addresses of its server may now be needed, or needless
	}
}

func (p *pool) describe() {
	p.plan.Mode, p.plan.Wake, p.plan.Jitter = p.settings.Mode, p.wake, p.budget.Jitter()
	p.plan.Informed = p.startup.settled && p.some(func(b *backend) bool { return b.healthy() && b.served() }) && (len(p.service) > 0 || !p.settings.Service)
	p.plan.Memory, p.plan.Trusted = p.memory(), p.trusted()
	for _, b := range p.backends {
		p.plan.Backends = append(p.plan.Backends, model.Backend{
			Pool: p.id, Address: b.address, Node: b.server.name, Sources: b.origin.allSources(),
			State: b.status.state, Reason: b.status.reason, Since: b.status.since, Foreign: p.isForeign(b),
			Evidence: p.evidenceOf(b), Load: p.balance.loads[b.address], Drain: p.describeDrain(b.server),
		})
		p.plan.Warnings = append(p.plan.Warnings, b.leftovers.warnings(p.now)...)
	}
	p.warnOfCredentials()
	p.warnOfAllUnready()
	p.warnOfOverflow()
	p.warnOfForeignServers()
	p.warnOfBlindDrain()
	p.warnOfEmptyVIP()
	p.warnOfSilentEndpoint()
}

func (p *pool) warn(what problem.Problem, message string) {
	p.plan.Warnings = append(p.plan.Warnings, model.NewWarning(what, message))
}

// isHere reports whether a backend is on this machine.
func (p *pool) isHere(b *backend) bool {
	pod := p.kind.members == serviceEndpoints && b.server.name != "" && b.server.name == p.node
	return pod || b.address.Addr().IsLoopback() || slices.Contains(p.here, b.address.Addr()) || p.local.is(b)
}
