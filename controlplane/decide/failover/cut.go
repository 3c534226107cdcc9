package failover

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// cut ends the apiserver's connections to the members that it must not use. If there are none, it sends
// borrowed connections home, each when it is idle. A member that refuses keeps its connections, because
// a member that is stopping finishes its requests first.
func (f *Failover) cut(t *turn) {
	task := model.CutEtcd{Process: f.process, Members: f.addresses(func(m *member) bool { return f.mustLeave(t, m) })}
	notBefore := f.cutAt
	if len(task.Members) == 0 && !f.away && (f.members.local.wellSince != 0 || !t.enabled()) {
		task.Members = f.addresses(func(m *member) bool { return m != f.members.local })
		if !f.recalled { // writes then hang on the failed member, and no connection would ever look idle
			task.IdleOnly, task.Via, notBefore = true, t.APIServer, f.idleCutAt
		}
	}

	running, _ := f.cutting.Task.(model.CutEtcd)
	switch {
	case len(task.Members) == 0:
		f.cutting, f.cutError = model.Job{}, ""
	case running.IdleOnly == task.IdleOnly && slices.Equal(running.Members, task.Members):
	case t.reached(notBefore):
		f.cutting = f.newJob(task)
	default:
		f.cutting = model.Job{}
	}
	if f.cutting.Task != nil {
		t.Jobs = append(t.Jobs, f.cutting)
	}
}

// mustLeave never cuts a connection to the local member in mode steer. The connections to
// a peer are apivip's own doing, so they are cut in any mode.
func (f *Failover) mustLeave(t *turn, m *member) bool {
	if m == f.members.local {
		return (m.condition == stalled || f.members.removed()) && f.away && t.Settings.Mode == model.Evict
	}
	return m.condition == stalled || m.condition == foreign
}

func (f *Failover) addresses(match func(*member) bool) (addresses []netip.AddrPort) {
	for _, m := range f.members.all() {
		if m.mayHaveConnections() && match(m) {
			addresses = append(addresses, m.address)
		}
	}
	return addresses
}

func (f *Failover) cutEnded(now model.Instant, e model.EtcdCut) {
	task, _ := f.cutting.Task.(model.CutEtcd)
	f.cutting, f.cutError = model.Job{}, e.Error
	switch {
	case e.Done:
	case task.IdleOnly:
		f.idlePause = min(max(shortestCutPause, 2*f.idlePause), longestCutPause)
		f.idleCutAt = now.Add(f.idlePause)
	default:
		f.cutAt = now.Add(shortestCutPause)
	}
	for _, m := range f.members.all() {
		if e.Done && slices.Contains(task.Members, m.address) {
			m.used = false
		}
	}
}
