package decide

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// author is the part of an agent that writes the heartbeat for the apiserver
// beside it.
//
// It learns within milliseconds that the local etcd has gone, but that alone
// says nothing: the apiserver may have other members to talk to. So it only
// starts a trial of the apiserver itself, by quorum reads with short timeouts.
type author struct {
	report  model.Report
	changed model.Instant
	local   netip.AddrPort // the apiserver

	etcd        localEtcd
	reads       trial
	readNow     bool
	witnessTook time.Duration
	slowWitness model.Instant // when one was passed over in this trial
}

func (c *poolCore) isLocal(b *backend) bool { return c.author != nil && c.author.local == b.address }

// publish decides what the heartbeat says.
func (c *poolCore) publish() {
	a := c.author
	if a == nil {
		return
	}
	c.orderEtcdChecks()
	local := c.findLocal()
	if local == nil {
		c.warnOfNoLocal()
		return
	}
	if a.etcd.suspect() {
		c.orderLocalRead(local)
	}

	health, cause, known := c.assess(local)
	if r := &a.report; known && (health != r.Health || cause != r.Cause || local.address != r.Address) {
		r.Address, r.Health, r.Cause = local.address, health, cause
		r.Sequence++
		a.changed = c.now
	}
	// An accusation that a shared failure kept from being written must not arrive
	// just as that ends, when the others have forgotten it or never saw it.
	if a.report.Health == model.Unready && a.report.Cause != model.CauseStopping && !c.calm() {
		return
	}
	c.plan.Heartbeat = model.Heartbeat{Report: a.report, Via: c.couriers(local)}
}

// assess returns what to say of the local apiserver, or false to leave it as it is.
func (c *poolCore) assess(local *backend) (model.Health, model.Cause, bool) {
	a := c.author
	saidWell := a.report.Health == "" || a.report.Health == model.Ready
	switch {
	case a.etcd.suspect() && a.etcd.absent && (a.report.Health == model.MemberRemoved || c.prove(&a.reads, local, true)):
		return model.MemberRemoved, model.CauseRemoved, true
	case isStop(local.last):
		return model.Unready, model.CauseStopping, true
	case a.etcd.suspect():
		// Only the author sees a shared failure in full, so the pause is its job.
		ripe := a.etcd.gone || c.sampleLoss(a.etcd.downSince) && !c.lossy() || c.reached(a.etcd.downSince.Add(hangsForEviction))
		ripe = ripe && (!a.etcd.gone || c.removalRuledOut())
		return model.Unready, model.CauseEtcd, saidWell && c.prove(&a.reads, local, true) && ripe && c.calm()
	case local.observed.row == failing && local.trouble.open():
		ripe := saidWell && c.reached(c.ripe(local, failing, false)) && c.calm()
		return model.Unready, model.CauseFailing, ripe && c.prove(&local.trouble, local, true)
	}
	return model.Ready, "", local.passing() && local.lastAsked >= a.changed
}

// findLocal picks the backend on this machine: the one that the EndpointSlice
// lists, or else the one picked before. A seed does not count, as that may be a
// floating address which is here for now.
func (c *poolCore) findLocal() *backend {
	a := c.author
	here := c.where(func(b *backend) bool {
		return b.discovered && (b.node == a.report.Node || slices.Contains(c.here, b.address.Addr()))
	})
	if len(here) == 0 {
		a.local = netip.AddrPort{}
		return nil
	}
	i := slices.IndexFunc(here, func(b *backend) bool { return b.listed })
	if i < 0 {
		i = max(0, slices.IndexFunc(here, c.isLocal))
	}
	if a.local != here[i].address {
		a.local = here[i].address
		a.endTrial()
	}
	return here[i]
}

func (c *poolCore) warnOfNoLocal() {
	if c.now.Sub(c.started) > firstLookWithin {
		c.plan.Warnings = append(c.plan.Warnings, model.Warning{
			Code:    "no-local-apiserver",
			Message: "--heartbeat is set, but no source names an apiserver on this machine",
			Remedy:  "check --node-name, and use --heartbeat only beside an apiserver",
		})
	}
}

// couriers returns the backends through which to write, the likeliest first.
// The local one comes last: when there is news, it is the one that is broken.
func (c *poolCore) couriers(local *backend) []netip.AddrPort {
	others := c.where(func(b *backend) bool { return !sameMachine(b, local) && b.tier() <= tierKnownGood && !b.unreachable() })
	// The order is steady, as the writer keeps its connection to the first.
	rank := func(b *backend) int {
		if b.address != c.author.reads.witness && (b.reading || b.lastRead != 0 && !b.readPassed) {
			return int(tierNever)
		}
		return int(b.tier())
	}
	slices.SortStableFunc(others, func(a, b *backend) int { return rank(a) - rank(b) })
	return append(addresses(others), local.address)
}

func (c *poolCore) orderLocalRead(local *backend) {
	a := c.author
	if !a.readNow && (local.reading || !c.reached(local.lastRead.Add(a.readPause()))) {
		return
	}
	a.readNow, local.reading = false, true
	c.order(local, model.Quorum, a.readTimeout())
}

func (a *author) readPause() time.Duration {
	switch {
	case a.reads.witness.IsValid() && !a.reads.proven:
		return 0
	case a.reads.needsWitness() && a.report.Health == model.Ready:
		// A read that is out when the witness comes would hold up the one that counts.
		return witnessTimeout
	case a.reads.open():
		return localPeriod
	}
	return etcdPeriod
}

func (a *author) readTimeout() time.Duration {
	said := a.report.Health == model.MemberRemoved || a.report.Health == model.Unready && !a.etcd.absent
	switch {
	case a.reads.proven || said: // at leisure, or a slow apiserver could never clear itself
		return witnessTimeout
	case !a.etcd.gone:
		return max(readTimeoutEtcdFailing, 2*a.witnessTook)
	case !a.reads.open():
		return firstReadTimeout
	}
	return max(leastReadTimeout, min(2*a.witnessTook, mostReadTimeout))
}

// hear offers the trial a witness. Where all servers are slow, the local one must
// get more time than the witness took. But a slow read may also have sat out an
// election, so it counts only when one that began after it is slow too.
func (a *author) hear(witness netip.AddrPort, e model.Probed, now model.Instant) {
	if a.reads.needsWitness() && !a.etcd.gone && 2*e.Took > readTimeoutEtcdFailing {
		if a.slowWitness = cmp.Or(a.slowWitness, now); e.Probe.Began < a.slowWitness {
			return
		}
	}
	if a.reads.hear(witness, e.Probe.Began, now) {
		a.witnessTook = e.Took
	}
}

func (a *author) endTrial() { a.reads, a.witnessTook, a.slowWitness = trial{}, 0, 0 }

func (a *author) readLocally(e model.Probed, now model.Instant) {
	if !a.etcd.suspect() {
		return
	}
	switch e.Result {
	case model.Passed:
		a.endTrial()
		a.etcd.independent = e.Probe.Began.Sub(a.etcd.downSince) >= independentAfter
	case model.Hung, model.Failed, model.Refused:
		a.reads.fail(e.Probe.Began, now)
	}
}
