package sockets

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apivip/apivip/controlplane/host/clock"
	"github.com/apivip/apivip/maps"
)

// A FIN misses if data has come since the socket was read. After this many misses, a firewall is taken to be dropping it.
const maxAttempts = 10

// Each connection that is being waited for takes a goroutine, and five readings a second. Further ones wait for their turn.
const maxWaiting = 1024

// Policy says when connections that still work may be cut.
type Policy struct {
	Spread   time.Duration // each connection's turn comes at a random moment within this time
	Deadline time.Time
	Evidence EvidenceOf // nil if there is none
	// Drain says that the connections have to go. Without evidence a quiet moment is guessed
	// at, and whatever is left at the deadline is cut regardless.
	Drain bool
}

// Moves is the result of a Move.
type Moves struct {
	Cuts     []Cut
	Finished bool // no connection is left to move
}

// Move cuts each of a target's connections when it has no request open. If ctx ends, it cuts no more.
func (n Node) Move(ctx context.Context, target Target, policy Policy) (Moves, error) {
	untilDeadline, cancel := context.WithDeadline(ctx, policy.Deadline)
	defer cancel()
	moves, err := newMover(n, policy).run(untilDeadline, target)
	if ctx.Err() != nil {
		return moves, nil
	}
	if !policy.Drain {
		return moves, err
	}
	rest, err := n.Reset(target) // it meets the same errors as the passes
	return Moves{Cuts: append(moves.Cuts, rest...), Finished: err == nil}, err
}

// mover is the state of one Move.
type mover struct {
	Policy
	node    Node
	began   time.Time
	room    chan struct{} // a semaphore for the connections whose traffic is being sampled
	waiting chan struct{} // one for the connections that are being waited for
	placer  *placer       // nil unless the redials are aimed
}

func newMover(n Node, policy Policy) *mover {
	return &mover{Policy: policy, node: n, began: time.Now(), room: make(chan struct{}, maxFollowed), waiting: make(chan struct{}, maxWaiting)}
}

// run makes passes over the node until one finds no connection, because a dial may be under way during a pass.
func (m *mover) run(ctx context.Context, target Target) (moves Moves, err error) {
	for {
		cuts, found, err := m.pass(ctx, target)
		moves.Cuts, moves.Finished = append(moves.Cuts, cuts...), !found
		if !found || !clock.Sleep(ctx, lookAgainAfter) {
			return moves, err
		}
	}
}

func (m *mover) pass(ctx context.Context, target Target) (cuts []Cut, found bool, err error) {
	var some atomic.Bool
	cuts, err = m.node.cutBatches(target, func(b batch) ([]Cut, error) {
		conns := slices.DeleteFunc(b.conns, func(c conn) bool { return c.about().multipath || m.spares(c) })
		if len(conns) == 0 || b.sendErr != nil {
			return nil, b.sendErr
		}
		some.Store(true)
		return m.moveAll(ctx, conns), nil
	})
	// Each pass meets the same streams, so only the end of a drain reports them.
	return slices.DeleteFunc(cuts, func(c Cut) bool { return c.Method == SkippedStream }), some.Load(), err
}

// spares reports whether a connection stays because it may be a stream, which the servers' lists of requests leave out.
func (m *mover) spares(c conn) bool { return !m.Drain && c.traffic() != maps.Requests }

// moveAll waits for each connection from its turn on. It leaves those that are connecting to the next pass.
func (m *mover) moveAll(ctx context.Context, conns []conn) []Cut {
	var moves tasks[Cut]
	rand.Shuffle(len(conns), func(i, j int) { conns[i], conns[j] = conns[j], conns[i] })
	for i, turn := range m.turns(len(conns)) {
		c := conns[i]
		if !clock.Sleep(ctx, time.Until(turn)) {
			break
		}
		m.waiting <- struct{}{} // the others end when ctx does
		moves.running.Go(func() {
			defer func() { <-m.waiting }()
			if c.stage() != connecting && m.move(ctx, c) {
				moves.add(c.about().cut(WhenQuiet))
			}
		})
	}
	moves.running.Wait()
	return moves.results
}

// turns returns that many random times within the spread, in order.
func (m *mover) turns(count int) (turns []time.Time) {
	for range count {
		turns = append(turns, m.began.Add(rand.N(m.Spread+1)))
	}
	slices.SortFunc(turns, time.Time.Compare)
	return turns
}

// move waits for the moment to cut a connection, and reports whether it has cut it.
func (m *mover) move(ctx context.Context, c conn) bool {
	about := c.about()
	w := m.newWaiter(about.backend, func(mayCut bool) (activity, error) {
		if !m.placer.wants(about) || m.spares(c) {
			return activity{}, errStays
		}
		if mayCut {
			c.prepare() // before the reading, which would otherwise be stale at the cut
		}
		seen, err := c.read()
		if c.stage() == clientClosed {
			err = errGone
		}
		return seen, err
	})
	defer w.stopFollowing()
	for attempts := 0; attempts < maxAttempts; {
		err := w.wait(ctx)
		if err != nil {
			return attempts > 0 && errors.Is(err, errGone) // the last attempt worked after all
		}
		if !m.placer.aim(about) {
			clock.Sleep(ctx, lookAgainAfter)
			continue
		}
		err = c.hold()
		if err != nil {
			return false // if it is still there, the next pass finds it
		}
		attempts++
		if tryToCut(c) {
			return true
		}
	}
	<-ctx.Done() // a drain destroys it at the deadline
	return false
}

// tryToCut cuts a held connection. Unlike Reset it begins with the client, which could start a request
// at any moment. If data has come since the socket was read, the cut misses and does no harm.
func tryToCut(c conn) bool {
	endClient(c, true)
	time.Sleep(sampleEvery)
	_, err := c.read()
	if !errors.Is(err, errGone) && !tookFIN(c) {
		c.release()
		return false
	}
	c.resetServer()
	if c.takesFIN() {
		for _, survivor := range awaitClose([]conn{c}) {
			_ = survivor.destroy() // if that fails too, the next pass finds it
		}
	}
	return true
}
