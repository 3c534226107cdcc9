package outage

import (
	"net/netip"
	"slices"
	"sync"
	"time"
)

// A Harm is what a fault does to the cluster, as far as the checks care.
type Harm struct {
	// Backend is the server that it makes unhealthy, if any: for the worker if one
	// is named, and else for all.
	Backend netip.AddrPort
	Worker  *Worker

	Vote     bool // the backend's etcd member cannot vote
	Vanishes bool // its machine goes for good
	Plain    bool // it refuses or is silent, so no eviction has to wait

	Isolated  bool // the worker reaches no server
	Agentless bool // the worker's agent is away, so nobody moves its clients
}

func (h Harm) hits(w *Worker, backend netip.AddrPort) bool {
	return h.Backend == backend && (h.Worker == nil || h.Worker == w)
}

// Harms stand at one time, or within one period.
type Harms []Harm

// Some reports whether any harm passes the test.
func (hs Harms) Some(test func(Harm) bool) bool { return slices.ContainsFunc(hs, test) }

// Hit reports whether a backend is unhealthy in a way of its own. What all share,
// a lost quorum or an isolated worker, does not count.
func (hs Harms) Hit(w *Worker, backend netip.AddrPort) bool {
	return hs.Some(func(h Harm) bool { return h.hits(w, backend) })
}

// Usable returns those of the backends that the worker's clients can be expected to find.
func (hs Harms) Usable(w *Worker, backends []netip.AddrPort) []netip.AddrPort {
	voteless := map[netip.AddrPort]bool{}
	for _, h := range hs {
		if h.Vote {
			voteless[h.Backend] = true
		}
	}
	healthy := slices.DeleteFunc(slices.Clone(backends), func(b netip.AddrPort) bool { return hs.Hit(w, b) })
	switch {
	case len(voteless) > 1,
		hs.Some(func(h Harm) bool { return h.Worker == w && h.Isolated }),
		hs.Some(func(h Harm) bool { return h.Worker == w && h.Agentless }) && hs.Some(func(h Harm) bool { return h.hits(w, h.Backend) && h.Backend.IsValid() }):
		return nil
	}
	return healthy
}

// Ledger records what was done, and when. It is safe for concurrent use.
type Ledger struct {
	mu      sync.Mutex // guards entries
	entries []*entry
}

type entry struct {
	Harm
	from, until time.Time // until is zero while it stands
}

// Open notes a harm before it is done. end is for when it is known to be over.
func (l *Ledger) Open(h Harm) (end func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &entry{Harm: h, from: time.Now()}
	l.entries = append(l.entries, e)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		e.until = time.Now()
	}
}

// Between returns the harms that stood at any time in a period.
func (l *Ledger) Between(from, until time.Time) (hs Harms) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		if e.Harm != (Harm{}) && !e.from.After(until) && (e.until.IsZero() || e.until.After(from)) {
			hs = append(hs, e.Harm)
		}
	}
	return hs
}

// Vanished reports whether a backend's machine had been taken away by then. That
// outlasts its harm: a node that reboots may dial it again.
func (l *Ledger) Vanished(backend netip.AddrPort, by time.Time) bool {
	return l.Between(time.Time{}, by).Some(func(h Harm) bool { return h.Vanishes && h.Backend == backend })
}
