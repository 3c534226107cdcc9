package agent

import (
	"cmp"
	"net/netip"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/loader"
)

const (
	// A count of sockets visits every pod, so callers share one for a while.
	censusLasts = 250 * time.Millisecond
	directLasts = 2 * time.Second
)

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
		var apiservers []netip.AddrPort
		for _, b := range a.latest.Load().Backends {
			apiservers = append(apiservers, b.Address)
		}
		census, err := a.sockets().Census(apiservers...)
		a.warnings.Warn("sockets-unreadable", err, "run the agent privileged and with hostPID, on a kernel with sock_diag")
		return census
	})
}

func (a *agent) sockets() sockets.Node {
	cgroup, _ := a.hooks.state()
	if cgroup = cmp.Or(cgroup, a.Cgroup); cgroup == "" {
		cgroup, _ = loader.LookForCgroup() // without one, no pod has come through our hooks
	}
	return sockets.Node{Maps: a.pins.Maps(), Cgroup: cgroup, Pins: a.BPFFS}
}
