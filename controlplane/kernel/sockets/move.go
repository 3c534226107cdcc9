package sockets

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A FIN misses if data has come since the socket was read. One that misses this often is being filtered.
const maxAttempts = 10

// Policy says when connections that still work may be cut.
type Policy struct {
	Spread   time.Duration // each connection's turn comes at a random moment within this time
	Deadline time.Time
	Evidence EvidenceOf // nil if there is none
	// Drain says that the connections have to go. Without evidence a quiet moment is guessed
	// at, and whatever is left at the deadline is cut regardless.
	Drain bool
}

// Moves is what came of a Move.
type Moves struct {
	Cuts     []Cut
	Finished bool // no connection is left to move
}

// Move cuts each of a target's connections when it has no request open. If ctx ends, it cuts no more.
func (n Node) Move(ctx context.Context, target Target, policy Policy) (moves Moves, err error) {
	untilDeadline, cancel := context.WithDeadline(ctx, policy.Deadline)
	defer cancel()
	var (
		m       = newMover(n, policy)
		sockets sync.WaitGroup
	)
	sockets.Go(func() { moves, err = m.moveSockets(untilDeadline, target) })
	guests := m.moveGuests(untilDeadline, target)
	sockets.Wait()
	if moves.Cuts = append(moves.Cuts, guests...); ctx.Err() != nil {
		return moves, nil
	}
	if !policy.Drain {
		return moves, err
	}
	rest, err := n.Reset(target) // it meets the same errors as the passes
	return Moves{Cuts: append(moves.Cuts, rest...), Finished: err == nil}, err
}

// mover is one Move.
type mover struct {
	Policy
	node   Node
	began  time.Time
	room   chan struct{} // for the connections whose traffic is being followed
	placer *placer       // nil unless the redials are aimed
}

func newMover(n Node, policy Policy) *mover {
	return &mover{Policy: policy, node: n, began: time.Now(), room: make(chan struct{}, maxFollowed)}
}

// moveSockets makes passes over the node, as a connect may be under way, until one finds no socket.
func (m *mover) moveSockets(ctx context.Context, target Target) (moves Moves, err error) {
	for {
		cuts, found, err := m.pass(ctx, target)
		moves.Cuts, moves.Finished = append(moves.Cuts, cuts...), !found
		if !found || !sleep(ctx, lookAgainAfter) {
			return moves, err
		}
	}
}

func (m *mover) pass(ctx context.Context, target Target) (cuts []Cut, found bool, err error) {
	var some atomic.Bool
	cuts, err = m.node.eachNamespace(target, func(ns *nsHandle, sockets []socket) ([]Cut, error) {
		sockets = slices.DeleteFunc(sockets, func(s socket) bool { return s.tag.Multipath })
		if len(sockets) == 0 || ns.rawErr != nil {
			return nil, ns.rawErr
		}
		some.Store(true)
		return cutEach(sockets, func(s *socket) (Cut, bool) { return s.cut(WhenQuiet), !s.connecting() && m.moveSocket(ctx, ns, s) }), nil
	})
	return cuts, some.Load(), err
}

// cutEach calls cut for all connections at once, and returns the cuts that were made.
func cutEach[T any](connections []T, cut func(*T) (Cut, bool)) (cuts []Cut) {
	var (
		all sync.WaitGroup
		mu  sync.Mutex // guards cuts
	)
	for i := range connections {
		all.Go(func() {
			if made, ok := cut(&connections[i]); ok {
				mu.Lock()
				defer mu.Unlock()
				cuts = append(cuts, made)
			}
		})
	}
	all.Wait()
	return cuts
}

// moveSocket reports whether it has cut the socket.
func (m *mover) moveSocket(ctx context.Context, ns *nsHandle, s *socket) bool {
	w := m.newWaiter(s.tag.Backend, func(mayCut bool) (activity, error) {
		if !m.placer.wants(s) {
			return activity{}, errStays
		}
		if mayCut && s.framed() {
			ns.filter.attach() // now, as the quiet moment would not wait for it
		}
		err := ns.refresh(s)
		if s.closed() {
			err = errGone
		}
		return activity{s.info, s.Unread}, err
	})
	defer w.stopFollowing()
	for attempts := 0; attempts < maxAttempts; {
		if err := w.wait(ctx); err != nil {
			return attempts > 0 && errors.Is(err, errGone) // the last attempt took after all
		}
		if !m.placer.aim(s) {
			sleep(ctx, lookAgainAfter)
			continue
		}
		if attempts++; ns.tryToCut(s) {
			return true
		}
	}
	<-ctx.Done() // a drain destroys it at the deadline
	return false
}

// tryToCut begins with the client, as every moment is one in which that could begin a request.
// If data has come since the socket was read, this misses, and no harm is done.
func (ns *nsHandle) tryToCut(s *socket) bool {
	if s.framed() {
		ns.filter.hold(s)
	}
	if s.takesFIN() {
		s.finishClient(ns.raw)
	} else {
		s.resetClient(ns.raw)
	}
	time.Sleep(sampleEvery)
	if gone := errors.Is(ns.refresh(s), errGone); !gone && (!s.takesFIN() || s.established()) {
		ns.filter.release(s)
		return false
	}
	s.resetServer(ns.raw)
	if s.takesFIN() && len(ns.awaitClose([]socket{*s})) > 0 {
		_ = ns.destroy(s) // if it survives, the next pass finds it
	}
	return true
}

// sleep returns false if ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
