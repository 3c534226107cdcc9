// Package failover decides which etcd member the apiserver on this machine uses. Like
// package decide, it has no I/O, no clock and no goroutine. It needs neither the API nor a heartbeat.
//
//	home --its member fails, and a peer is well--> away --its member has been well for a while--> returning
//	  ^-------------------------------------- no connection to a peer is left -----------------------'
//
// Every member is asked in the same way. One that fails counts as failed only if another passes
// meanwhile, so an election or a loss of quorum moves nothing.
package failover

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// View is what the rest of the core believes, as far as it bears on failover.
type View struct {
	Now      model.Instant
	Settings model.Settings
	// APIServer is the address of the apiserver on this machine, if that is known.
	APIServer netip.AddrPort
	// MayBeLoss says that packet loss has not been ruled out. A stall then counts only after HangCounts.
	MayBeLoss  bool
	HangCounts time.Duration
}

// Cover says what failover can do for the apiserver.
type Cover int

// The degrees of cover.
const (
	NoCover   Cover = iota
	Standby         // if the local member has failed, the apiserver is about to be moved to a peer
	Borrowing       // it has been moved, so it should work
)

// Outlook is what bears on the heartbeat.
type Outlook struct {
	Cover     Cover
	Removed   bool          // the local member is no longer in the cluster
	Suspected model.Instant // since when a member that is in use has been failing, if one has
}

// Orders are what follows from a Step.
type Orders struct {
	model.EtcdPlan
	Outlook
	Wake model.Instant // zero if no wake-up is needed
}

// Failover is not safe for concurrent use.
type Failover struct {
	epoch time.Time // the wall time at the instant zero

	process         model.APIServerProcess
	connected       bool // it has been seen with a connection to its endpoint
	obstacle        string
	finding         model.Job // zero unless one is out
	findAt, foundAt model.Instant

	members members
	peer    *member // where the kernel would send a dial; nil if there is none
	last    *member // the latest peer that there was
	away    bool
	since   time.Time     // zero while home
	stay    time.Duration // how long the local member must be well
	cameAt  model.Instant // when the apiserver last began to go home

	cutting          model.Job     // zero unless one is out
	cutAt, idleCutAt model.Instant // neither kind of cut is tried again before its time
	idlePause        time.Duration
	cutError         string
	serial           jobKey
}

type jobKey uint64

// New takes over the route that an earlier agent left in the kernel, which may be zero. Unless
// that agent was running a moment ago, its peer has to answer before it is used again.
func New(epoch time.Time, inherited model.EtcdRoute, recent bool) *Failover {
	f := &Failover{epoch: epoch, obstacle: "the agent has only just started"}
	f.begin(model.APIServerProcess{Started: inherited.Started, Endpoint: inherited.Endpoint})
	f.connected, f.away, f.since = inherited.Started != 0, inherited.Away, inherited.Since
	ms := &f.members
	ms.cluster, ms.local.ID, ms.sumOfIDs = model.EtcdID(inherited.ClusterID), model.EtcdID(inherited.MemberID), model.EtcdID(inherited.SumOfIDs)
	if inherited.Peer.IsValid() {
		entry := model.EtcdMember{ID: model.EtcdID(inherited.PeerID), Name: inherited.Peer.Addr().String(), Host: inherited.Peer.String()}
		f.last = &member{EtcdMember: entry, address: inherited.Peer, listed: true, used: true, took: longestTimeout}
		if inherited.Usable && recent {
			f.last.condition = well
		}
		ms.peers = []*member{f.last}
	}
	return f
}

// begin forgets all about etcd. What was learnt for one process must not steer the next, which may belong to another cluster.
func (f *Failover) begin(process model.APIServerProcess) {
	local := &member{address: process.Endpoint, listed: true, used: true, took: longestTimeout}
	local.Host = process.Endpoint.String()
	*f = Failover{epoch: f.epoch, obstacle: f.obstacle, serial: f.serial, foundAt: f.foundAt, process: process, members: members{local: local}, stay: shortestStay}
}

// Take hears an event. The agent's last stall ended at the time resumed.
func (f *Failover) Take(now, resumed model.Instant, event model.Event) {
	switch e := event.(type) {
	case model.APIServerFound:
		if !e.Process.Is(f.process) {
			f.begin(e.Process)
		}
		f.process, f.obstacle, f.connected = e.Process, e.Obstacle, f.connected || e.Connected
		if e.Obstacle == "" {
			f.foundAt = now
		}
		f.finding, f.findAt = model.Job{}, now.Add(min(max(shortestFindPause, now.Sub(f.foundAt)/10), longestFindPause))
	case model.MemberAnswered:
		cluster, passed := f.members.cluster, f.members.local.passed
		f.members.answered(now, e, e.Order.Began >= resumed)
		if cluster != 0 && cluster != f.members.cluster {
			f.connected = false
		}
		// In so long a gap the member may have restarted unseen, and the kernel has then steered dials.
		if f.peer != nil && f.members.local.passed.Sub(passed) > time.Second {
			f.peer.used = true
		}
	case model.EtcdCut:
		f.cutEnded(now, e)
	}
}

// turn collects the orders of one Step.
type turn struct {
	View
	Orders
}

// reached reports whether a time has come. If not, it asks to be woken then.
func (t *turn) reached(at model.Instant) bool {
	if at > t.Now && (t.Wake == 0 || at < t.Wake) {
		t.Wake = at
	}
	return at <= t.Now
}

func (t *turn) enabled() bool { return t.Settings.EtcdFailover && t.Settings.Mode != model.Observe }

// Step decides where the apiserver's dials go, and which of its connections end.
func (f *Failover) Step(view View) Orders {
	t := &turn{View: view}
	armed := t.enabled() && f.connected
	for _, m := range f.members.all() {
		if !armed { // nobody is asked, so what is known goes stale
			m.forget()
		}
		m.judge(view)
		if m.inDoubt() && m.used {
			t.Suspected = max(t.Suspected, m.failingSince)
		}
	}
	f.choose(t, armed)

	f.find(t)
	if f.process.PID != 0 { // an inherited route stays as it is until its process has been found again
		if armed {
			f.members.ask(t, f.process.Name)
		}
		f.cut(t)
	}

	if armed && f.members.cluster != 0 {
		t.Route, t.Removed = f.route(), f.members.removed()
	}
	t.Cover, t.Status = f.cover(t), f.describe(t)
	return t.Orders
}

func (f *Failover) find(t *turn) {
	// Nobody is woken for this, as a step comes every second anyway.
	if f.finding.Task == nil && t.Now >= f.findAt && (t.enabled() || f.process.Started != 0) {
		var task model.FindAPIServer
		if f.connected {
			task.Known = f.process
		}
		f.finding = f.newJob(task)
	}
	if f.finding.Task != nil {
		t.Jobs = append(t.Jobs, f.finding)
	}
}

func (f *Failover) newJob(task model.Task) model.Job {
	f.serial++
	return model.Job{Key: f.serial, Task: task}
}

// choose picks the peer, and decides whether the apiserver is to be away.
func (f *Failover) choose(t *turn, armed bool) {
	local := f.members.local
	switch {
	case !armed:
		f.peer = nil
	case f.peer == nil || f.peer.condition != well || f.peer.inDoubt() && !f.away:
		f.peer = f.members.best()
	}
	f.last = cmp.Or(f.peer, f.last)

	failed := local.condition == gone || local.condition == stalled || f.members.removed()
	switch {
	case f.peer == nil:
		f.away = false
		if local.condition == stalled { // its witness has failed too, so it has to be proven anew
			local.become(unknown, local.detail)
		}
	case failed && !f.away:
		f.leave(t.Now)
	case f.away && !failed && local.wellSince != 0 && t.reached(local.wellSince.Add(f.stay)):
		f.away, f.cameAt = false, t.Now
	}

	if f.away {
		f.peer.used = true
		return
	}
	local.used = true
	if !slices.ContainsFunc(f.members.peers, (*member).mayHaveConnections) {
		f.since = time.Time{}
	}
}

func (f *Failover) leave(now model.Instant) {
	if f.cameAt != 0 && now.Sub(f.cameAt) < relapseWithin {
		f.stay = min(2*f.stay, longestStay)
	} else {
		f.stay = shortestStay
	}
	f.away, f.idleCutAt, f.idlePause = true, 0, 0
	if f.since.IsZero() {
		f.since = f.epoch.Add(now.Sub(0))
	}
}

func (f *Failover) route() model.EtcdRoute {
	route := model.EtcdRoute{
		Started: f.process.Started, Endpoint: f.process.Endpoint, Usable: f.peer != nil, Away: f.away, Since: f.since,
		ClusterID: uint64(f.members.cluster), MemberID: uint64(f.members.local.ID), SumOfIDs: uint64(f.members.sumOfIDs),
	}
	if f.last != nil {
		route.Peer, route.PeerID = f.last.address, uint64(f.last.ID)
	}
	return route
}

func (f *Failover) cover(t *turn) Cover {
	task, _ := f.cutting.Task.(model.CutEtcd)
	mayCut := t.Settings.Mode == model.Evict && t.Now >= f.cutAt
	switch {
	case f.peer == nil:
	case f.away && (f.members.local.condition == gone || mayCut && !slices.Contains(task.Members, f.process.Endpoint)):
		return Borrowing
	case !f.peer.inDoubt() && (mayCut || !f.members.local.test.Failing()):
		return Standby
	}
	return NoCover
}
