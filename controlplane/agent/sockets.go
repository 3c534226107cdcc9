package agent

import (
	"cmp"
	"net/netip"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model/problem"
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

	censusErr, sweepErr error // of the latest of each
}

// noteCensus takes the result of a count. One that went by the index cannot make up for
// a sweep that failed, as the index lacks what that sweep missed.
func (c *recentCensus) noteCensus(err error, byIndex bool) {
	c.censusErr = err
	if !byIndex {
		c.sweepErr = nil
	}
}

func (c *recentCensus) unreadable() error { return cmp.Or(c.censusErr, c.sweepErr) }

// complete reports whether the latest count saw every socket.
func (c *recentCensus) complete() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unreadable() == nil
}

// expire makes the next caller take a new count.
func (c *recentCensus) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.taken = time.Time{}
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
	last.noteCensus(err, node.Complete())
	a.warnOfUnreadableSockets(last.unreadable())
	last.Census, last.taken, last.took = census, time.Now(), time.Since(began)
	return census
}

// noteSweep takes the result of a scan of all sockets.
func (a *agent) noteSweep(err error) {
	a.census.mu.Lock()
	defer a.census.mu.Unlock()
	a.census.censusErr, a.census.sweepErr = nil, err
	a.census.taken = time.Time{} // the index has changed
	a.warnOfUnreadableSockets(err)
}

func (a *agent) warnOfUnreadableSockets(err error) {
	a.warnings.Warn(problem.SocketsUnreadable, err)
}

func (a *agent) sockets() sockets.Node {
	cgroup, _ := a.hooks.state()
	if cgroup = cmp.Or(cgroup, a.Cgroup); cgroup == "" {
		cgroup, _ = loader.LookForCgroup() // without one, no pod has come through our hooks
	}
	return sockets.Node{Maps: a.pins.Maps(), Cgroup: cgroup, Pins: a.BPFFS, Tracker: &a.tracking.tracker}
}
