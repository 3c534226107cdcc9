package sockets

import (
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/apivip/apivip/controlplane/kernel/sockdiag"
)

// A query says which sockets to find. It never finds the agent's own.
type query struct {
	match func(*socket) bool
	// watched has the addresses whose unsteered clients are wanted.
	watched []netip.AddrPort
}

// usersOf finds the sockets that came through a VIP, or that dialled one of these addresses.
func usersOf(watched []netip.AddrPort) query {
	return query{watched: watched, match: func(s *socket) bool {
		return s.throughVIP() || slices.Contains(watched, s.Remote) || slices.Contains(watched, s.tag.VIP)
	}}
}

// A search yields the sockets that match a query. With an error it still yields those that it could see.
type search interface {
	// each runs f inside every namespace that has some of the sockets, as soon as those are known.
	// Sockets that are not from the index may have closed.
	each(f func([]socket) error) error
	// all returns the open sockets, each with its process.
	all() ([]socket, error)
}

// find is the one place that chooses between the index and a dump of all the node's sockets.
func (n Node) find(q query) search {
	if !n.Complete() || !n.Tracker.knows(q.watched) {
		return dumpSearch{n, q}
	}
	entries, err := n.Maps.Index()
	if err != nil {
		return dumpSearch{n, q}
	}
	return indexSearch{n, slices.DeleteFunc(n.Tracker.merge(entries), func(s socket) bool { return !q.match(&s) })}
}

// findAgain looks up some sockets of d's namespace anew, in the same way as each was
// first found. It returns those that still match.
func (n Node) findAgain(d *sockdiag.Client, q query, sockets []socket) (found []socket, err error) {
	toDump := map[uint64]bool{}
	for i := range sockets {
		cookie := sockets[i].Cookie()
		if !sockets[i].indexed {
			toDump[cookie] = true
			continue
		}
		entry, ok := n.Maps.Indexed(cookie)
		if ok {
			found = append(found, socketOf(&entry))
		}
	}
	if len(toDump) > 0 {
		var dumped []socket
		dumped, err = n.dump(d, func(s *socket) bool { return toDump[s.Cookie()] })
		found = append(found, dumped...)
	}
	return slices.DeleteFunc(found, func(s socket) bool { return !q.match(&s) }), err
}

// indexSearch has its sockets from the kernel's index and the Tracker.
type indexSearch struct {
	node    Node
	sockets []socket
}

func (x indexSearch) each(f func([]socket) error) error {
	_, err := x.node.among(x.sockets, f)
	return err
}

// all enters a namespace only for the Tracker's sockets, because the kernel keeps the index up to date.
func (x indexSearch) all() ([]socket, error) {
	indexed := slices.DeleteFunc(slices.Clone(x.sockets), func(s socket) bool { return !s.indexed })
	others := slices.DeleteFunc(slices.Clone(x.sockets), func(s socket) bool { return s.indexed })
	open, gone, err := x.node.verify(others)
	x.node.Tracker.forget(gone)
	return append(indexed, open...), err
}

// dumpSearch asks the kernel for all sockets, once in each namespace.
type dumpSearch struct {
	node  Node
	query query
}

func (x dumpSearch) each(f func([]socket) error) error {
	return x.node.everywhere(func(ns *namespace) error {
		d, err := sockdiag.Open()
		if err != nil {
			return err
		}
		defer d.Close()
		sockets, err := x.node.dump(d, x.query.match)
		if len(sockets) == 0 {
			return err
		}
		for i := range sockets {
			sockets[i].namespace = ns.inode
		}
		return errors.Join(err, f(sockets))
	})
}

func (x dumpSearch) all() (all []socket, err error) {
	var mu sync.Mutex // guards all
	err = x.each(func(sockets []socket) error {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, sockets...)
		return nil
	})
	x.node.identify(all)
	return all, err
}

// dump returns the live sockets of d's namespace that match.
func (n Node) dump(d *sockdiag.Client, match func(*socket) bool) (sockets []socket, err error) {
	tags := sockdiag.NoStorage // then every socket looks unsteered
	if n.Maps != nil {
		tags = n.Maps.TagsFD()
	}
	var s socket
	err = d.Dump(sockdiag.LiveStates, tags, func(dumped *sockdiag.Socket, storage []byte) {
		s = dumpedSocket(dumped, storage)
		n.Tracker.recall(&s)
		if s.origin != agents && match(&s) {
			sockets = append(sockets, s)
		}
	})
	return sockets, err
}
