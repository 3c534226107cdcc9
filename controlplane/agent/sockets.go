package agent

import (
	"cmp"
	"net/netip"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/loader"
)

// Callers share a count of sockets for a while. Until they are tracked it visits every pod,
// and may then take no more than a twentieth of the time.
const (
	censusLasts = 250 * time.Millisecond
	censusRest  = 20
)

// recentCensus is the latest count.
type recentCensus struct {
	mu    sync.Mutex // guards the rest, and is held while taking a new one
	taken time.Time
	took  time.Duration
	sockets.Census
}

func (a *agent) connections() sockets.Census {
	last, node := &a.census, a.sockets()
	last.mu.Lock()
	defer last.mu.Unlock()
	if age := time.Since(last.taken); age < censusLasts || age < censusRest*last.took && !node.Complete() {
		return last.Census
	}
	plan, began := a.latest.Load(), time.Now()
	var apiservers []netip.AddrPort
	for _, b := range plan.Backends {
		apiservers = append(apiservers, b.Address)
	}
	census, err := node.Census(apiservers, plan.Ways())
	if err != nil || !node.Complete() { // otherwise a sweep has seen more
		a.warnOfUnreadableSockets(err)
	}
	last.Census, last.taken, last.took = census, time.Now(), time.Since(began)
	return census
}

func (a *agent) warnOfUnreadableSockets(err error) {
	a.warnings.Warn("sockets-unreadable", err, "run the agent privileged and with hostPID, on a kernel with sock_diag")
}

func (a *agent) sockets() sockets.Node {
	cgroup, _ := a.hooks.state()
	if cgroup = cmp.Or(cgroup, a.Cgroup); cgroup == "" {
		cgroup, _ = loader.LookForCgroup() // without one, no pod has come through our hooks
	}
	return sockets.Node{Maps: a.pins.Maps(), Cgroup: cgroup, Pins: a.BPFFS, Tracker: &a.tracking.tracker}
}
