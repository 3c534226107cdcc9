package sockets

import (
	"errors"
	gomaps "maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

// A Tracker saves a Node from listing all sockets. The kernel's index has the sockets that
// dialled while the hooks watched their address, and a Tracker holds the rest, which
// Sweep finds. It is safe for concurrent use, and its zero value knows nothing.
type Tracker struct {
	mu      sync.Mutex         // guards the rest
	doubts  uint64             // the calls of Doubt so far
	swept   bool               // a sweep has finished that began after the last Doubt
	watched []netip.AddrPort   // the addresses that the last sweep looked for
	missed  uint64             // how many sockets the index had missed before that sweep
	others  map[uint64]*socket // by cookie; they take the place of any entry
}

// Complete reports whether the index and the last Sweep together have every socket.
func (n Node) Complete() bool {
	if n.Tracker == nil {
		return false
	}
	missed, err := n.Maps.Missed()
	n.Tracker.mu.Lock()
	defer n.Tracker.mu.Unlock()
	return n.Tracker.swept && missed == n.Tracker.missed && err == nil
}

// knows reports whether the last Sweep looked for the clients of all these addresses.
func (t *Tracker) knows(addresses []netip.AddrPort) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(addresses, func(address netip.AddrPort) bool { return !slices.Contains(t.watched, address) })
}

// merge returns the sockets that match, from the index and from the Tracker's own, which may have closed.
// A socket takes half a kilobyte, so only those that match are kept. Each is the caller's own copy.
func (t *Tracker) merge(index *maps.Maps, match matcher) (sockets []*socket, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.others {
		if match(s) {
			sockets = append(sockets, new(*s))
		}
	}
	var s socket
	err = index.EachIndexed(func(entry maps.Entry) {
		s = socketOf(&entry)
		if t.others[entry.Cookie] == nil && match(&s) {
			sockets = append(sockets, new(s))
		}
	})
	return sockets, err
}

// recall adds what a Sweep has learnt to a socket that was listed with no tag.
func (t *Tracker) recall(s *socket) {
	if t == nil || s.origin != unsteered {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if known, ok := t.others[s.Cookie()]; ok {
		s.origin, s.outcome, s.tag = known.origin, known.outcome, known.tag
	}
}

func (t *Tracker) forget(sockets []*socket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range sockets {
		delete(t.others, sockets[i].Cookie())
	}
}

// Doubt has every job list all sockets until the next Sweep.
func (t *Tracker) Doubt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.swept = false
	t.doubts++
}

// beginSweep returns the function that stores a sweep's results. If Doubt is called
// in between, the sweep may have missed sockets, and the Tracker stays incomplete.
func (t *Tracker) beginSweep() (store func(watched []netip.AddrPort, missed uint64, others map[uint64]*socket)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	doubts := t.doubts
	return func(watched []netip.AddrPort, missed uint64, others map[uint64]*socket) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.swept, t.watched, t.missed, t.others = t.doubts == doubts, watched, missed, others
	}
}

// Sweep has the hooks watch these addresses, and lists all sockets to find those that the index
// lacks. Early sockets, which dialled a VIP before it was steered, are made ready to be cut. It
// returns the backends of newly found early sockets, because earlier evictions have missed those.
// Call it once the hooks are attached, and whenever there is a new address or VIP.
func (n Node) Sweep(watched []netip.AddrPort, routes []model.Route) (found []netip.AddrPort, err error) {
	t := n.Tracker
	store := t.beginSweep()
	n.Tracker = nil // so that the dump recalls nothing
	missed, missedErr := n.Maps.Missed()
	watchErr := n.Maps.Watch(watched)
	entries, err := n.Maps.Index()
	if err := errors.Join(missedErr, watchErr, err); err != nil {
		return nil, err
	}
	listed, listErr := n.dumpAll(usersOf(watched))
	if listErr != nil && !errors.Is(listErr, ErrHidden) {
		return nil, listErr
	}
	earlyErr := n.prepareEarly(listed, routes)

	t.mu.Lock()
	before := map[uint64]*socket{}
	for cookie, s := range t.others {
		before[cookie] = new(*s)
	}
	t.mu.Unlock()
	others, seen := map[uint64]*socket{}, map[uint64]bool{}
	for _, s := range listed {
		if old := before[s.Cookie()]; s.origin == early && s.tag.Backend.IsValid() && (old == nil || old.tag.Backend != s.tag.Backend) {
			found = append(found, s.tag.Backend)
		}
		delete(before, s.Cookie())
		seen[s.Cookie()] = true
		if !s.indexed || s.origin == early {
			s.indexed = false
			others[s.Cookie()] = s
		}
	}
	// A listing can miss a socket, so each known socket that it lacks is looked up singly.
	open, _, verifyErr := n.verify(slices.Collect(gomaps.Values(before)))
	for _, s := range open {
		others[s.Cookie()] = s
	}

	pruneErr := n.prune(slices.DeleteFunc(entries, func(e maps.Entry) bool { return seen[e.Cookie] }), others)
	store(watched, missed, others)
	return slices.Compact(slices.SortedFunc(slices.Values(found), netip.AddrPort.Compare)), joinErrors(listErr, earlyErr, verifyErr, pruneErr)
}

// prune drops the entries of sockets that closed while other hooks or none were attached.
func (n Node) prune(unseen []maps.Entry, others map[uint64]*socket) error {
	var sockets []*socket
	for i := range unseen {
		sockets = append(sockets, new(socketOf(&unseen[i])))
	}
	_, gone, err := n.verify(sockets)
	for i := range gone {
		err = joinErrors(err, n.Maps.Unindex(gone[i].Cookie()))
	}
	return joinErrors(err, n.Maps.PruneTraffic(func(cookie uint64) bool {
		_, indexed := n.Maps.Indexed(cookie)
		return indexed || others[cookie] != nil
	}))
}
