package reset

import (
	"errors"
	"fmt"
	"io"
	gomaps "maps"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// How a connection is cut decides what its client does next. After SOCK_DESTROY
// it reads ECONNABORTED, and every informer lists again. After a RST it reads
// ECONNRESET, and they all resume. So we send what the server would have sent:
//
//  1. a RST to the server, which frees its end and stops its data;
//  2. after a pause for that data to land, a RST to the client, which the kernel
//     takes only with the very sequence number that it expects next;
//  3. a look at what is left. That is too busy for us to know its numbers, so a
//     filter now holds it still, and it gets the same again.
//
// A socket that outlasts all rounds, behind a firewall perhaps, is destroyed.
const (
	rounds     = 5
	firstPause = 5 * time.Millisecond // and doubled in each round
)

// Method is how a socket was dealt with.
type Method string

// The methods.
const (
	ByReset   Method = "reset"
	WhenQuiet Method = "quiet" // reset, at a moment with no request outstanding
	Destroyed Method = "destroyed"
	// An MPTCP client hangs when its only subflow is reset, so that is left alone.
	SkippedMultipath Method = "skipped_mptcp"
	Survived         Method = "survived"
)

// Cut is one socket that an eviction came to.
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
	if guestsErr != nil { // which must not pass for ErrHidden, as that is never tried again
		err = guestsErr
	}
	return append(cuts, guests...), err
}

func (n Node) resetSockets(target Target) ([]Cut, error) {
	var filter io.Closer
	hush := sync.OnceFunc(func() {
		filter, _ = loader.Hush(n.Maps, n.Cgroup, target.Backend) // without it, the rounds may still succeed
	})
	cuts, err := n.eachPost(target, func(p *post, sockets []socket) ([]Cut, error) {
		s := sweep{post: p, maps: n.Maps, target: target, hush: hush, cuts: map[[2]uint32]Cut{}}
		err := s.run(sockets)
		return slices.Collect(gomaps.Values(s.cuts)), err
	})
	if filter != nil {
		filter.Close()
	}
	return cuts, err
}

// sweep is an eviction's work in one namespace.
type sweep struct {
	*post
	maps   *maps.Maps
	target Target
	hush   func()
	left   []socket          // still to be cut
	cuts   map[[2]uint32]Cut // by socket cookie
}

func (s *sweep) run(sockets []socket) error {
	if s.take(sockets); s.wireErr != nil {
		return errors.Join(s.wireErr, s.destroyLeft())
	}
	for round := range rounds {
		s.withEach(func(socket *socket) { socket.resetServer(s.wire) })
		time.Sleep(firstPause << round)
		s.withEach(func(socket *socket) {
			socket.resetServer(s.wire) // the last chance, if the first one missed
			socket.resetClient(s.wire)
		})
		if s.withEach(func(*socket) {}); len(s.left) == 0 {
			return nil
		}
		s.hush()
		if slices.ContainsFunc(s.left, func(socket socket) bool { return socket.connecting() }) { // its tag may have changed
			sockets, err := s.socketsOf(s.maps, s.target)
			if err != nil {
				return err
			}
			s.take(sockets)
		}
	}
	return s.destroyLeft()
}

func (s *sweep) take(sockets []socket) {
	s.left = slices.DeleteFunc(sockets, func(socket socket) bool {
		method := ByReset
		if socket.tag.Multipath {
			method = SkippedMultipath
		}
		s.note(&socket, method)
		return method != ByReset
	})
}

// withEach drops the sockets that have gone, and calls f for the others, each at
// the moment when its numbers have been read.
func (s *sweep) withEach(f func(*socket)) {
	left := s.left[:0]
	for i := range s.left {
		err := s.refresh(&s.left[i])
		if err == nil {
			f(&s.left[i])
		}
		if !errors.Is(err, errGone) {
			left = append(left, s.left[i])
		}
	}
	s.left = left
}

func (s *sweep) note(socket *socket, method Method) { s.cuts[socket.ID.Cookie] = socket.cut(method) }

func (s *sweep) destroyLeft() (failure error) {
	for i := range s.left {
		switch err := s.destroy(&s.left[i]); {
		case err == nil:
			s.note(&s.left[i], Destroyed)
		case !errors.Is(err, errGone):
			s.note(&s.left[i], Survived)
			failure = fmt.Errorf("a socket ignores resets, and SOCK_DESTROY fails: %w", err)
		}
	}
	return failure
}
