// Package sockets counts and cuts the connections that came through a VIP, in
// every network namespace of the node.
//
// Sockets are found by Node.find, in find.go. They and guests' flows are then cut through the conn
// interface, either at once (reset.go) or when they have no request open (move.go).
package sockets

import (
	"cmp"
	gomaps "maps"
	"slices"
	"sync"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

// maxNamespaceThreads bounds the threads that are in pods' namespaces at one time.
// It can be small, because no thread blocks there.
const maxNamespaceThreads = 4

// Node is the sockets of the processes under one cgroup.
type Node struct {
	Maps   *maps.Maps
	Cgroup string // empty for the agent's own network namespace alone
	Pins   string // the directory in which to find guests' flows; empty to leave them out
	// Tracker may be nil. Then every job lists all sockets, and knows of no early sockets.
	Tracker *Tracker
	// Warn is told whether the drop filter could be attached. It may be nil.
	Warn model.Warner
}

// visits runs jobs in namespaces, several at a time.
type visits struct {
	all   sync.WaitGroup
	room  chan struct{}
	mu    sync.Mutex // guards first
	first error
}

func newVisits() *visits { return &visits{room: make(chan struct{}, maxNamespaceThreads)} }

// start runs f in the background, unless the namespace is the calling thread's own.
func (v *visits) start(ns *namespace, f func() error) {
	if ns.pids == nil {
		v.note(f())
		return
	}
	v.room <- struct{}{}
	v.all.Go(func() {
		v.note(ns.visit(f))
		<-v.room
	})
}

func (v *visits) note(err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.first = cmp.Or(v.first, err)
}

// wait returns the first error.
func (v *visits) wait() error {
	v.all.Wait()
	return v.first
}

// everywhere runs f in each namespace. It visits the node's own namespace before it looks
// for the others, because kubelet is in it.
func (n Node) everywhere(f func(*namespace) error) error {
	inode, err := ownNamespace()
	if err != nil {
		return err
	}
	visits, own := newVisits(), &namespace{inode: inode}
	visits.start(own, func() error { return f(own) })
	others, err := n.otherNamespaces(inode)
	for _, ns := range others {
		visits.start(ns, func() error { return f(ns) })
	}
	return joinErrors(err, visits.wait())
}

// among groups the sockets by namespace, and runs f on each group inside its namespace.
// It returns the sockets in whose namespace it finds no process.
func (n Node) among(sockets []socket, f func([]socket) error) (unreached []socket, err error) {
	own, err := ownNamespace()
	if err != nil {
		return nil, err
	}
	var (
		visits = newVisits()
		mu     sync.Mutex // guards groups
		groups = map[uint64][]socket{}
	)
	for _, s := range sockets {
		groups[s.namespace] = append(groups[s.namespace], s)
	}
	// A group stays until its namespace has been entered, as the process that leads there may end.
	enter := func(ns *namespace) {
		mu.Lock()
		group := groups[ns.inode]
		mu.Unlock()
		if len(group) > 0 {
			visits.start(ns, func() error {
				mu.Lock()
				delete(groups, ns.inode)
				mu.Unlock()
				return f(group)
			})
		}
	}

	enter(&namespace{inode: own})
	// The processes that dialled are nearly always still there.
	for inode, group := range gomaps.Clone(groups) {
		ns := &namespace{inode: inode}
		for i := range group {
			ns.pids = append(ns.pids, group[i].tag.PID)
		}
		if n.Cgroup != "" {
			enter(ns)
		}
	}
	_ = visits.wait() // its error is returned below
	if len(groups) > 0 {
		var others []*namespace
		others, err = n.otherNamespaces(own)
		for _, ns := range others {
			enter(ns)
		}
	}
	err = joinErrors(err, visits.wait())
	return slices.Concat(slices.Collect(gomaps.Values(groups))...), err
}
