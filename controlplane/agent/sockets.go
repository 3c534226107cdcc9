package agent

import (
	"cmp"
	"net/netip"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/loader"
)

// Callers share a count of sockets for a while. Until they are tracked, it visits every pod.
const censusLasts = 250 * time.Millisecond

// recent is the latest result of something costly.
type recent[T any] struct {
	mu    sync.Mutex // guards the rest, and is held while taking a new one
	taken time.Time
	value T
}

func (r *recent[T]) get(lasts time.Duration, take func() T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.taken) > lasts {
		r.value = take()
		r.taken = time.Now()
	}
	return r.value
}

func (a *agent) connections() sockets.Census {
	return a.census.get(censusLasts, func() sockets.Census {
		plan := a.latest.Load()
		var apiservers []netip.AddrPort
		for _, b := range plan.Backends {
			apiservers = append(apiservers, b.Address)
		}
		census, err := a.sockets().Census(apiservers, plan.Ways())
		if err != nil || !a.sockets().Complete() { // otherwise a sweep has seen more
			a.warnOfUnreadableSockets(err)
		}
		return census
	})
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
