package sockets

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/kernel/sockdiag"
)

// A matcher says which sockets to find. It is never asked about the agent's own.
type matcher func(*socket) bool

func (match matcher) filter(sockets []*socket) []*socket {
	return slices.DeleteFunc(sockets, func(s *socket) bool { return !match(s) })
}

// usersOf matches the sockets that came through a VIP, or that dialled one of these addresses.
func usersOf(watched []netip.AddrPort) matcher {
	return func(s *socket) bool {
		return s.throughVIP() || slices.Contains(watched, s.Remote) || slices.Contains(watched, s.tag.VIP)
	}
}

// fromIndex is the one place that chooses between the index and a dump of all the node's sockets. It
// returns false if the index and the Tracker may lack a client of a VIP or of one of the watched addresses.
func (n Node) fromIndex(match matcher, watched []netip.AddrPort) ([]*socket, bool) {
	if !n.Complete() || !n.Tracker.knows(watched) {
		return nil, false
	}
	sockets, err := n.Tracker.merge(n.Maps, match)
	return sockets, err == nil
}

// findEach runs f inside every namespace that has sockets that match, as soon as those are known.
// Sockets that are not from the index may have closed. After an error it carries on with the other namespaces.
func (n Node) findEach(match matcher, f func([]*socket) error) error {
	sockets, ok := n.fromIndex(match, nil)
	if !ok {
		return n.dumpEach(match, f)
	}
	_, err := n.among(sockets, f)
	return err
}

// findAll returns the open sockets that match, each with its process. With an error it still returns those that it could see.
func (n Node) findAll(match matcher, watched []netip.AddrPort) ([]*socket, error) {
	sockets, ok := n.fromIndex(match, watched)
	if !ok {
		return n.dumpAll(match)
	}
	// Only the Tracker's sockets need to be looked up, because the kernel keeps the index up to date.
	open, gone, err := n.verify(slices.DeleteFunc(slices.Clone(sockets), func(s *socket) bool { return s.indexed }))
	n.Tracker.forget(gone)
	return append(slices.DeleteFunc(sockets, func(s *socket) bool { return !s.indexed }), open...), err
}

// findAgain looks up some sockets of d's namespace anew, in the same way as each was
// first found. It returns those that still match.
func (n Node) findAgain(d *sockdiag.Client, match matcher, sockets []*socket) (found []*socket, err error) {
	toDump := map[uint64]bool{}
	for i := range sockets {
		cookie := sockets[i].Cookie()
		if !sockets[i].indexed {
			toDump[cookie] = true
			continue
		}
		entry, ok := n.Maps.Indexed(cookie)
		if ok {
			found = append(found, new(socketOf(&entry)))
		}
	}
	if len(toDump) > 0 {
		var dumped []*socket
		dumped, err = n.dump(d, func(s *socket) bool { return toDump[s.Cookie()] })
		found = append(found, dumped...)
	}
	return match.filter(found), err
}

// dumpEach is findEach without the index. It asks the kernel for all sockets, once in each namespace.
func (n Node) dumpEach(match matcher, f func([]*socket) error) error {
	return n.everywhere(func(inode uint64) error {
		d, err := sockdiag.Open()
		if err != nil {
			return err
		}
		defer d.Close()
		sockets, err := n.dump(d, match)
		if len(sockets) == 0 {
			return err
		}
		for i := range sockets {
			sockets[i].namespace = inode
		}
		return errors.Join(err, f(sockets))
	})
}

// dumpAll is findAll without the index.
func (n Node) dumpAll(match matcher) ([]*socket, error) {
	var all tasks[*socket]
	err := n.dumpEach(match, func(sockets []*socket) error {
		all.add(sockets...)
		return nil
	})
	n.identify(all.results)
	return all.results, err
}

// dump returns the live sockets of d's namespace that match.
func (n Node) dump(d *sockdiag.Client, match matcher) (sockets []*socket, err error) {
	tags := sockdiag.NoStorage // then every socket looks unsteered
	if n.Maps != nil {
		tags = n.Maps.TagsFD()
	}
	var s socket
	err = d.Dump(sockdiag.LiveStates, tags, func(dumped *sockdiag.Socket, storage []byte) {
		s = dumpedSocket(dumped, storage)
		n.Tracker.recall(&s)
		if s.origin != agents && match(&s) {
			sockets = append(sockets, new(s))
		}
	})
	return sockets, err
}

// verify looks up each socket. With an error, sockets that could not be looked up are in neither list.
func (n Node) verify(sockets []*socket) (open, gone []*socket, err error) {
	var live, closed tasks[*socket]
	unreached, err := n.among(sockets, func(sockets []*socket) error {
		d, err := sockdiag.Open()
		if err != nil {
			return err
		}
		defer d.Close()
		for _, s := range sockets {
			if s.hasClosed(d) {
				closed.add(s)
			} else {
				live.add(s)
			}
		}
		return nil
	})
	if err == nil { // their namespaces have no process left
		closed.add(unreached...)
	}
	return live.results, closed.results, err
}

// hasClosed brings a socket of d's namespace up to date, and reports whether its process has closed it.
func (s *socket) hasClosed(d *sockdiag.Client) bool {
	return errors.Is(d.Refresh(&s.Socket), errGone) || s.Closed()
}
