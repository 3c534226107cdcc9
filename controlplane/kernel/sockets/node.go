// Package sockets counts and resets the connections that came through a VIP, in
// every network namespace of the node.
package sockets

import (
	"errors"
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
}

// everywhere runs f in each namespace, several at a time. The node's own does not
// wait for the others to be found: kubelet is in it.
func (n Node) everywhere(f func() error) error {
	var (
		all   sync.WaitGroup
		room  = make(chan struct{}, maxNamespaceThreads)
		mu    sync.Mutex // guards first
		first error
	)
	start := func(ns *namespace) {
		room <- struct{}{}
		all.Go(func() {
			err := ns.visit(f)
			<-room
			mu.Lock()
			defer mu.Unlock()
			if first == nil {
				first = err
			}
		})
	}

	start(&namespace{})
	var (
		others []*namespace
		err    error
	)
	if n.Cgroup != "" {
		others, err = otherNamespaces(n.Cgroup)
	}
	for _, ns := range others {
		start(ns)
	}
	all.Wait()
	return errors.Join(err, first)
}
