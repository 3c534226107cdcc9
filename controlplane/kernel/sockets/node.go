// Package sockets counts and resets the connections that came through a VIP, in
// every network namespace of the node.
package sockets

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/apivip/apivip/maps"
)

// maxNamespaceThreads bounds the threads that are in pods' namespaces at one time. None
// waits for anything there.
const maxNamespaceThreads = 4

// Node is the sockets of the processes under one cgroup.
type Node struct {
	Maps   *maps.Maps
	Cgroup string // empty for the agent's own network namespace alone
	Pins   string // the directory in which to find guests' flows; empty to leave them out
	// Tracker may be nil. Then every job lists all sockets, and knows of no early one.
	Tracker *Tracker
}

// visits runs jobs in namespaces, several at a time.
type visits struct {
	all   sync.WaitGroup
	room  chan struct{}
	mu    sync.Mutex // guards first
	first error
}

func newVisits() *visits { return &visits{room: make(chan struct{}, maxNamespaceThreads)} }

// start does the job at once if the namespace is the calling thread's own.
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

// everywhere runs f in each namespace. The node's own does not wait for the others to be
// found: kubelet is in it.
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
	return errors.Join(err, visits.wait())
}

// among runs f in each namespace that has some of the sockets, with those. It returns the
// ones in whose namespace it finds no process.
func (n Node) among(sockets []socket, f func([]socket) error) (unreached []socket, err error) {
	own, err := ownNamespace()
	if err != nil {
		return nil, err
	}
	visits, groups := newVisits(), map[uint64][]socket{}
	for _, s := range sockets {
		groups[s.namespace] = append(groups[s.namespace], s)
	}
	enter := func(ns *namespace) {
		if group := groups[ns.inode]; len(group) > 0 {
			delete(groups, ns.inode)
			visits.start(ns, func() error { return f(group) })
		}
	}

	enter(&namespace{inode: own})
	// The process that dialled is nearly always still there.
	for inode, group := range groups {
		there := func(s socket) bool { in, _ := inodeOf(namespacePath(s.tag.PID)); return in == inode }
		if i := slices.IndexFunc(group, there); i >= 0 && n.Cgroup != "" {
			enter(&namespace{inode: inode, pids: []int{group[i].tag.PID}})
		}
	}
	if len(groups) > 0 {
		var others []*namespace
		others, err = n.otherNamespaces(own)
		for _, ns := range others {
			enter(ns)
		}
	}
	for _, group := range groups {
		unreached = append(unreached, group...)
	}
	return unreached, errors.Join(err, visits.wait())
}
