// Package reporter decides what the agent beside an apiserver says of it in its
// heartbeat. Like package decide, it has no I/O, no clock and no goroutine.
//
// It learns within milliseconds that the local etcd member has gone, but that alone
// says nothing: the apiserver may have other members to talk to. So it then tests the
// apiserver itself, by quorum reads with short timeouts and a witness between them.
// Where etcd failover can move the apiserver to another member, the test waits for that.
package reporter

import (
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/decide/failover"
	"github.com/apivip/apivip/controlplane/decide/witness"
	"github.com/apivip/apivip/controlplane/model"
)

// state is what the heartbeat says. nextState has the transitions.
type state struct {
	health model.Health
	cause  model.Cause
}

var (
	starting        = state{} // nothing has been said yet
	ready           = state{health: model.Ready}
	leaving         = state{model.Ready, model.CauseRemoved} // it works through another machine's member
	stopping        = state{model.Unready, model.CauseStopping}
	failing         = state{model.Unready, model.CauseFailing}
	frozen          = state{model.Unready, model.CauseFrozen}
	etcdUnreachable = state{model.Unready, model.CauseEtcd}
	memberRemoved   = state{model.MemberRemoved, model.CauseRemoved}
)

func (s state) well() bool { return s == starting || s.health == model.Ready }

// View is what the node believes, as far as it bears on the report.
type View struct {
	Now   model.Instant
	Local Local
	Peers []netip.AddrPort // backends on other machines that take connections

	// Calm says that there is no shared failure, and that the pause after the last is over.
	Calm  bool
	Lossy bool // the network has been losing packets
	// HangCounts is how long a hang must last to count, where it may be overload or loss.
	HangCounts time.Duration
	// StaleWitness is the time up to which a witness is too old to count.
	StaleWitness model.Instant
	SamplePeriod time.Duration

	Failover failover.Outlook
}

// Local is the apiserver on this machine. Its address is invalid if there is none.
type Local struct {
	Address    netip.AddrPort
	Stopping   bool // it refuses, or says that it is shutting down
	Lingers    bool // it says that it is shutting down
	Frozen     bool // it answers nobody or gets no CPU, while another apiserver is quick
	Passing    bool // its latest probe passed, and so has a visit since it last failed
	LastReadyz model.Instant
	FailedAt   model.Instant // when this node last took it to be down

	// Failures follows /readyz while its failures keep the apiserver down. They count from the time FailuresCount.
	Failures      witness.Test
	FailuresCount model.Instant

	Reading  bool // a quorum read is out
	LastRead model.Instant
}

// Orders are what follows from a Step.
type Orders struct {
	Report       model.Report  // its sequence is zero while nothing is to be written
	Sample       model.Sample  // the latest sample, as long as the apiserver serves
	Probes       []model.Probe // with no Pool or Began
	NeedsWitness model.Check   // the check whose failures need a quorum read through another machine at once
	EtcdInDoubt  bool          // the member that the apiserver uses is failing, or has only just been left
	Busy         bool          // a check of etcd is out
	Wake         model.Instant // zero if no wake-up is needed
}

// Reporter is not safe for concurrent use.
type Reporter struct {
	report  model.Report
	changed model.Instant
	local   netip.AddrPort

	member  member
	reads   reads
	links   links
	samples samples
}

// New returns a Reporter for one run of the agent on that Node.
func New(node, incarnation string) *Reporter {
	return &Reporter{report: model.Report{Node: node, Incarnation: incarnation}}
}

func (r *Reporter) state() state { return state{r.report.Health, r.report.Cause} }

// turn collects the orders of one Step.
type turn struct {
	View
	Orders
}

func (t *turn) order(backend netip.AddrPort, check model.Check, timeout time.Duration) {
	t.Probes = append(t.Probes, model.Probe{Backend: backend, Check: check, Timeout: timeout})
}

func (t *turn) renewWitness(test *witness.Test, of model.Check) {
	test.Expire(t.StaleWitness)
	if test.NeedsWitness() {
		t.NeedsWitness = of
	}
}

func (t *turn) wakeAt(at model.Instant) {
	if at > t.Now && (t.Wake == 0 || at < t.Wake) {
		t.Wake = at
	}
}

// Step orders the probes for any evidence that is missing, and returns the report that the evidence supports.
func (r *Reporter) Step(view View) Orders {
	t := &turn{View: view}
	r.member.setCover(view.Failover.Cover)
	r.member.orderChecks(t, r.reads.test.WitnessedAt())
	if view.Local.Address != r.local || r.member.cover == failover.Standby {
		r.local = view.Local.Address
		r.reads.restart()
	}
	if !r.local.IsValid() {
		return t.Orders
	}
	r.investigate(t)
	t.EtcdInDoubt = r.member.state >= stalled && !r.member.independent || view.Failover.Suspected != 0

	// Other nodes may have seen a fault that was too short to report. They wait to hear that it is over.
	next, known := r.nextState(t.View)
	recovered := next == ready && t.Local.FailedAt > r.changed && t.Now.Sub(r.changed) >= repeatSpacing
	if known && (next != r.state() || r.local != r.report.Address || recovered) {
		r.become(next, t.Now)
	}
	// Bad news that a shared failure has held up must not arrive just as that ends,
	// when the other agents have forgotten the failure, or never saw it.
	if s := r.state(); t.Calm || s != failing && s != frozen && s != etcdUnreachable {
		t.Report = r.report
	}
	if r.report.Health == model.Ready || t.Local.Lingers {
		r.samples.order(t)
		t.Sample = r.samples.latest
	}
	return t.Orders
}

func (r *Reporter) become(s state, now model.Instant) {
	r.report.Address, r.report.Health, r.report.Cause = r.local, s.health, s.cause
	r.report.Sequence++
	r.changed = now
}

// nextState returns what to say, or false to leave it as it is. The first case that
// matches decides. Bad news needs a witness. Once it says unready, a second cause
// does not change the reason given.
func (r *Reporter) nextState(v View) (next state, known bool) {
	switch {
	case r.removalProven():
		return memberRemoved, true
	case v.Local.Stopping && r.member.inDoubt() && (r.state() == etcdUnreachable || v.Calm && r.reads.test.Proven() && r.etcdFaultCounts(v)):
		return etcdUnreachable, true // it cannot finish its requests
	case v.Local.Stopping:
		return stopping, true
	case v.Local.Frozen:
		return frozen, r.mayWorsen() && v.Calm
	case r.member.inDoubt():
		return etcdUnreachable, r.state().well() && v.Calm && r.reads.test.Proven() && r.etcdFaultCounts(v)
	case v.Local.Failures.Failing():
		return failing, r.failuresCount(v) && v.Local.Failures.Proven()
	}
	next = ready
	if v.Failover.Removed {
		next = leaving
	}
	return next, v.Local.Passing && v.Local.LastReadyz >= r.changed
}

// investigate orders what nextState is waiting for.
func (r *Reporter) investigate(t *turn) {
	if t.Failover.Suspected != 0 {
		r.links.test(t, t.Failover.Suspected)
	}
	if !r.member.inDoubt() {
		t.wakeAt(t.Local.FailuresCount)
		if !t.Local.Stopping && r.failuresCount(t.View) {
			t.renewWitness(&t.Local.Failures, model.Readyz)
		}
		return
	}

	r.reads.order(t, r.member, r.state())
	if r.member.removed && r.state() != memberRemoved || r.mayWorsen() {
		t.renewWitness(&r.reads.test, model.Quorum)
	}
	if r.member.state == stalled && !r.removalProven() {
		r.links.test(t, r.member.downSince)
	}
	t.wakeAt(r.member.downSince.Add(t.HangCounts))
	t.wakeAt(r.reads.test.WitnessedAt().Add(etcdTimeout))
}

// mayWorsen reports whether the report would change for a new fault. A server that was stopping may return with one.
func (r *Reporter) mayWorsen() bool { return r.state().well() || r.state() == stopping }

func (r *Reporter) removalProven() bool {
	return r.member.inDoubt() && r.member.removed && (r.state() == memberRemoved || r.reads.test.Proven())
}

func (r *Reporter) failuresCount(v View) bool {
	return r.mayWorsen() && v.Calm && v.Now >= v.Local.FailuresCount
}

// etcdFaultCounts reports whether the other explanations have been ruled out.
func (r *Reporter) etcdFaultCounts(v View) bool {
	if r.member.state == gone {
		// It may have been removed. "Unready" must not overtake that, or the eviction would
		// be a soft one. By the witness's quorum read, a survivor has heard of any removal.
		witnessed := r.reads.test.WitnessedAt()
		return r.member.listBegan >= witnessed || v.Now >= witnessed.Add(etcdTimeout)
	}
	// Packet loss can stall a sound member for seconds.
	return r.links.tested() && !v.Lossy || v.Now >= r.member.downSince.Add(v.HangCounts)
}

// EtcdClosed takes the hint that the local member has closed its connection.
func (r *Reporter) EtcdClosed() { r.member.checkNow() }

// EtcdChecked takes the result of a check of etcd. A check is not trusted
// if a stall of the agent may have made it fail.
func (r *Reporter) EtcdChecked(now model.Instant, e model.Probed, trusted bool) {
	before := r.member.state
	r.member.checked(now, e, trusted)
	switch after := r.member.state; {
	case e.Probe.Check == model.EtcdHealth && e.Result == model.Passed:
		r.reads.restart()
	case after > before:
		r.reads.readNow() // a read that is already out has the long timeout
	}
}

// ReadLocally takes the result of a quorum read through the local apiserver.
func (r *Reporter) ReadLocally(now model.Instant, e model.Probed) {
	if !r.member.inDoubt() {
		return
	}
	switch e.Result {
	case model.Passed:
		r.reads.restart()
		r.member.apiserverRead(e.Probe.Began)
	case model.Hung, model.Failed, model.Refused:
		r.reads.test.Fail(e.Probe.Began, now)
	}
}

// ReadElsewhere takes a quorum read that passed through another machine.
func (r *Reporter) ReadElsewhere(now model.Instant, e model.Probed) {
	r.reads.offer(now, e, r.member.state == gone)
}

// LinkTested takes the end of a probe for packet loss.
func (r *Reporter) LinkTested(probe model.Probe) { r.links.ended(probe) }

// TestingLinks reports whether a probe for packet loss is out.
func (r *Reporter) TestingLinks() bool { return !r.links.tested() }

// DismissWitness drops the witness. It is called during a shared failure, and after a stall of the agent.
func (r *Reporter) DismissWitness() { r.reads.dismissWitness() }

// Witness returns the backend that last worked while the local one did not.
func (r *Reporter) Witness() netip.AddrPort { return r.reads.test.Witness() }
