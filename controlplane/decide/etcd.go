package decide

import "github.com/apivip/apivip/controlplane/model"

// localEtcd is what an author knows of the etcd member on its machine.
type localEtcd struct {
	seen      bool          // healthy, at some time; a machine need not have one
	downSince model.Instant // zero while it is healthy
	gone      bool          // it refuses, as opposed to failing or hanging
	absent    bool          // from a surviving member's list
	asked     model.Instant // when the latest look at that list that has ended began
	// independent says that the apiserver goes on without it.
	independent bool

	prompted   bool
	health     recurring
	membership recurring
}

// recurring is a check of which one is out at a time.
type recurring struct {
	out   bool
	ended model.Instant
}

// suspect reports whether the member's state casts doubt on the apiserver.
func (l *localEtcd) suspect() bool { return l.downSince != 0 && !l.independent }

func (c *poolCore) orderEtcdChecks() {
	l := &c.author.etcd
	order := func(r *recurring, probe model.Probe, due model.Instant) {
		if !r.out && (r.ended == 0 || c.reached(due)) {
			r.out, probe.Began = true, c.now
			c.plan.Probes = append(c.plan.Probes, probe)
		}
		if r.out {
			c.reached(c.now.Add(watchfulSleep))
		}
	}

	period := etcdPeriod
	if !l.seen || l.absent || l.independent {
		period = etcdSlowPeriod
	}
	if l.prompted && !l.health.out {
		period, l.prompted = 0, false
	}
	order(&l.health, model.Probe{Check: model.EtcdHealth, Timeout: etcdTimeout}, l.health.ended.Add(period))

	if l.suspect() && !l.absent {
		period = membershipPeriod
		if c.now.Sub(l.downSince) > membershipUrgency {
			period = etcdSlowPeriod
		}
		if l.gone && l.asked < c.author.reads.witnessed {
			period = 0
		}
		order(&l.membership, model.Probe{Check: model.EtcdMembership, Timeout: membershipTimeout}, l.membership.ended.Add(period))
	}
}

// removalRuledOut reports whether the survivors have had their say on a member that
// has gone. "Unready" must not overtake "removed", or the eviction would be a soft
// one, and use up the ration. Only a look that began after the witness counts: by
// its quorum read, a survivor has heard of any removal.
func (c *poolCore) removalRuledOut() bool {
	a := c.author
	return a.etcd.asked >= a.reads.witnessed || c.reached(a.reads.witnessed.Add(membershipTimeout))
}

func (c *poolCore) etcdChecked(e model.Probed) {
	a := c.author
	if a == nil {
		return
	}
	l := &a.etcd
	if e.Probe.Check == model.EtcdMembership {
		l.membership, l.asked = recurring{ended: c.now}, e.Probe.Began
		l.absent = l.absent || e.Result == model.Absent && l.downSince != 0
		return
	}

	l.health = recurring{ended: c.now}
	switch {
	case c.spoilt(e) || e.Result == model.Inconclusive:
	case e.Result == model.Passed:
		l.seen, l.downSince, l.gone, l.absent, l.independent = true, 0, false, false, false
		a.endTrial()
	case l.seen:
		gone := e.Result == model.Refused
		// A read that is out has the long timeout, so the news calls for another.
		a.readNow = a.readNow || l.downSince == 0 || gone && !l.gone
		l.gone = gone
		if l.downSince == 0 {
			l.downSince = c.now
			// A connection that broke just now will be refused in a moment.
			l.prompted = l.prompted || e.Result == model.Failed
		}
	}
}
