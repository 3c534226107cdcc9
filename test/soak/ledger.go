package main

import (
	"net/netip"
	"slices"
	"sync"
	"time"
)

// A harm is what a fault does to the cluster, as far as the checks care.
type harm struct {
	// backend is the server that it makes unhealthy, if any: for the worker if one
	// is named, and else for all.
	backend netip.AddrPort
	worker  *worker

	vote     bool // the backend's etcd member cannot vote
	vanishes bool // its machine goes for good
	plain    bool // it refuses or is silent, so no eviction has to wait

	isolated  bool // the worker reaches no server
	agentless bool // the worker's agent is away, so nobody moves its clients
}

func (h harm) hits(w *worker, backend netip.AddrPort) bool {
	return h.backend == backend && (h.worker == nil || h.worker == w)
}

// harms stand at one time, or within one period.
type harms []harm

func (hs harms) some(test func(harm) bool) bool { return slices.ContainsFunc(hs, test) }

// hit reports whether a backend is unhealthy in a way of its own. What all share,
// a lost quorum or an isolated worker, does not count.
func (hs harms) hit(w *worker, backend netip.AddrPort) bool {
	return hs.some(func(h harm) bool { return h.hits(w, backend) })
}

// usable returns those of the backends that the worker's clients can be expected to find.
func (hs harms) usable(w *worker, backends []netip.AddrPort) []netip.AddrPort {
	voteless := map[netip.AddrPort]bool{}
	for _, h := range hs {
		if h.vote {
			voteless[h.backend] = true
		}
	}
	healthy := slices.DeleteFunc(slices.Clone(backends), func(b netip.AddrPort) bool { return hs.hit(w, b) })
	switch {
	case len(voteless) > 1,
		hs.some(func(h harm) bool { return h.worker == w && h.isolated }),
		hs.some(func(h harm) bool { return h.worker == w && h.agentless }) && hs.some(func(h harm) bool { return h.hits(w, h.backend) && h.backend.IsValid() }):
		return nil
	}
	return healthy
}

// ledger records what the soak did, and when. It is safe for concurrent use.
type ledger struct {
	mu      sync.Mutex // guards entries
	entries []*entry
}

type entry struct {
	harm
	from, until time.Time // until is zero while it stands
}

// open notes a harm before it is done. end is for when it is known to be over.
func (l *ledger) open(h harm) (end func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &entry{harm: h, from: time.Now()}
	l.entries = append(l.entries, e)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		e.until = time.Now()
	}
}

// between returns the harms that stood at any time in a period.
func (l *ledger) between(from, until time.Time) (hs harms) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		if e.harm != (harm{}) && !e.from.After(until) && (e.until.IsZero() || e.until.After(from)) {
			hs = append(hs, e.harm)
		}
	}
	return hs
}

// vanished reports whether a backend's machine had been taken away by then. That
// outlasts its harm: a node that reboots may dial it again.
func (l *ledger) vanished(backend netip.AddrPort, by time.Time) bool {
	return l.between(time.Time{}, by).some(func(h harm) bool { return h.vanishes && h.backend == backend })
}
