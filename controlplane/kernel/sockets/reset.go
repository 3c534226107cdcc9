package sockets

import (
	"errors"
	"fmt"
	gomaps "maps"
	"slices"
	"sync"
	"time"
)

// How a connection is cut decides what its client does next. After SOCK_DESTROY
// every informer lists again. After a RST they resume, unless a write is first to
// meet it: then Go closes the connection with an error that nothing retries. After
// a FIN writes still succeed, and the reader sees EOF. So:
//
//  1. a filter holds the socket, and nothing more from the server reaches it;
//  2. a RST to the server frees its end;
//  3. after a pause for what is under way to land, the client gets a FIN, with the
//     very sequence number that it expects next;
//  4. once it has closed, or has had the time to, it gets a RST.
//
// A client that could take a FIN for the end of a response gets the RST in its
// place. So does one that is still connecting, or has let the first rounds pass. A
// socket that outlasts all rounds, behind a firewall perhaps, is destroyed.
const (
	rounds     = 5
	finRounds  = 2
	firstPause = 5 * time.Millisecond // and doubled in each round
	// A client that is reading needs only its next turn on a CPU.
	closeWithin = time.Second
)

// Method is how a socket was dealt with.
type Method string

// The methods.
const (
	ByReset   Method = "reset" // by a FIN or a RST
	WhenQuiet Method = "quiet" // reset at a moment that was chosen, and not forced by a deadline
	Destroyed Method = "destroyed"
	// An MPTCP client hangs when its only subflow is reset, so that is left alone.
	SkippedMultipath Method = "skipped_mptcp"
	Survived         Method = "survived"
)

// Cut says what was done with one connection of an evicted backend.
type Cut struct {
	PID     int
	Command string
	Method  Method
}

// Reset cuts a target's connections, and no other. With an error it still returns what it did.
func (n Node) Reset(target Target) (cuts []Cut, err error) {
	var sockets sync.WaitGroup
	sockets.Go(func() { cuts, err = n.resetSockets(target) })
	guests, guestsErr := n.resetGuests(target.hasFlow)
	sockets.Wait()
	return append(cuts, guests...), joinErrors(err, guestsErr)
}

func (n Node) resetSockets(target Target) ([]Cut, error) {
	return n.eachNamespace(target, func(ns *nsHandle, sockets []socket) ([]Cut, error) {
		c := cutter{nsHandle: ns, node: n, target: target, cuts: map[uint64]Cut{}}
		err := c.run(sockets)
		return slices.Collect(gomaps.Values(c.cuts)), err
	})
}

// cutter is an eviction's work in one namespace.
type cutter struct {
	*nsHandle
	node   Node
	target Target
	cuts   map[uint64]Cut // by socket cookie
}

func (c *cutter) run(sockets []socket) error {
	if sockets = c.take(sockets); c.rawErr != nil {
		return errors.Join(c.rawErr, c.destroyAll(sockets))
	}
	var finished []socket
	for round := 0; round < rounds && len(sockets) > 0; round++ {
		sockets = c.withEach(sockets, func(socket *socket) { socket.resetServer(c.raw) })
		time.Sleep(firstPause << round)
		gently := round < finRounds
		sockets = c.withEach(sockets, func(socket *socket) {
			socket.resetServer(c.raw) // the last chance, if the first one missed
			if gently && socket.takesFIN() {
				socket.finishClient(c.raw)
			} else {
				socket.resetClient(c.raw)
			}
		})
		sockets = slices.DeleteFunc(c.withEach(sockets, func(*socket) {}), func(socket socket) bool {
			if gently && socket.takesFIN() && !socket.established() {
				finished = append(finished, socket)
				return true
			}
			return false
		})
		var err error
		if sockets, err = c.followConnects(sockets); err != nil {
			return err
		}
	}
	return errors.Join(c.destroyAll(sockets), c.destroyAll(c.awaitClose(finished)))
}

// take notes the sockets, and holds and returns those that are to be cut.
func (c *cutter) take(sockets []socket) (taken []socket) {
	for i := range sockets {
		socket := &sockets[i]
		if socket.tag.Multipath {
			c.note(socket, SkippedMultipath)
			continue
		}
		if c.note(socket, ByReset); !socket.connecting() {
			c.filter.hold(socket)
		}
		taken = append(taken, *socket)
	}
	return taken
}

// followConnects looks up those sockets again that were connecting, as the end of a
// handshake changes the tag.
func (c *cutter) followConnects(sockets []socket) ([]socket, error) {
	var now []socket
	toList := map[uint64]bool{}
	sockets = slices.DeleteFunc(sockets, func(socket socket) bool {
		if !socket.connecting() {
			return false
		}
		if !socket.indexed {
			toList[socket.cookie()] = true
		} else if entry, ok := c.node.Maps.Indexed(socket.cookie()); ok {
			now = append(now, socketOf(&entry))
		}
		return true
	})
	var err error
	if len(toList) > 0 {
		var listed []socket
		listed, err = c.socketsOf(c.node, c.target)
		now = append(now, slices.DeleteFunc(listed, func(socket socket) bool { return !toList[socket.cookie()] })...)
	}
	now = slices.DeleteFunc(now, func(socket socket) bool { return !c.target.has(&socket) }) // it may have been rescued
	return append(sockets, c.take(now)...), err
}

func (c *cutter) note(socket *socket, method Method) { c.cuts[socket.cookie()] = socket.cut(method) }

func (c *cutter) destroyAll(sockets []socket) (failure error) {
	for i := range sockets {
		switch err := c.destroy(&sockets[i]); {
		case errors.Is(err, errGone) || sockets[i].closed(): // no client has felt it
		case err == nil:
			c.note(&sockets[i], Destroyed)
		default:
			c.note(&sockets[i], Survived)
			failure = fmt.Errorf("a socket ignores resets, and SOCK_DESTROY, which needs CONFIG_INET_DIAG_DESTROY, fails: %w", err)
		}
	}
	return failure
}

// awaitClose resets each socket that has had a FIN once its client has closed it, or
// has had the time to. Even a closed one needs that, or it would go on sending
// its last requests, which a server that comes back might carry out. It returns
// those that ignore it.
func (ns *nsHandle) awaitClose(sockets []socket) []socket {
	reset := func(s *socket) {
		s.resetClient(ns.raw)
		s.resetServer(ns.raw) // if this misses, the server asks, and the kernel answers with a RST
	}
	for pause, end := firstPause, time.Now().Add(closeWithin); len(sockets) > 0 && time.Now().Before(end); pause *= 2 {
		time.Sleep(min(pause, time.Until(end)))
		sockets = ns.withEach(sockets, func(s *socket) {
			if s.closed() {
				reset(s)
			}
		})
		sockets = ns.withEach(sockets, func(*socket) {})
	}
	for round := 0; round < rounds && len(sockets) > 0; round++ {
		sockets = ns.withEach(sockets, reset)
		time.Sleep(firstPause << round)
	}
	return ns.withEach(sockets, func(*socket) {})
}

// withEach returns the sockets that have not gone. It calls f for each, at the
// moment when its numbers have been read.
func (ns *nsHandle) withEach(sockets []socket, f func(*socket)) []socket {
	left := sockets[:0]
	for i := range sockets {
		err := ns.refresh(&sockets[i])
		if err == nil {
			f(&sockets[i])
		}
		if !errors.Is(err, errGone) {
			left = append(left, sockets[i])
		}
	}
	return left
}
