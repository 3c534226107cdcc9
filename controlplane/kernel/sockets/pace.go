package sockets

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// How often a busy socket is sampled.
	sampleEvery = 2 * time.Millisecond
	// Sampling is costly, so only this many sockets take a turn at one time.
	maxFollowed = 32
	turnLasts   = 3 * followFor
	maxAttempts = 10
	// For a connect that has yet to finish.
	lookAgainAfter = 100 * time.Millisecond
)

var errResetIgnored = errors.New("the socket ignores resets")

// Pace is Reset for a backend that still works. It comes to each socket at a random
// moment within spread, and cuts it when it next seems to have no request
// outstanding. At the deadline it cuts what is left. If ctx ends, it cuts no more.
func (n Node) Pace(ctx context.Context, target Target, spread time.Duration, deadline time.Time) ([]Cut, error) {
	untilDeadline, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var (
		p       = pacer{node: n, target: target, room: make(chan struct{}, maxFollowed)}
		cuts    []Cut
		sockets sync.WaitGroup
	)
	sockets.Go(func() { cuts = p.run(untilDeadline, spread) })
	guests := n.paceGuests(untilDeadline, target, spread)
	sockets.Wait()
	if cuts = append(cuts, guests...); ctx.Err() != nil {
		return cuts, nil
	}
	rest, err := n.Reset(target) // it meets the same errors as the passes, and returns them
	return append(cuts, rest...), err
}

type pacer struct {
	node   Node
	target Target
	room   chan struct{}
}

// run makes passes over the node, until one finds no socket.
func (p *pacer) run(ctx context.Context, spread time.Duration) (cuts []Cut) {
	for {
		var found atomic.Bool
		some, _ := p.node.eachNamespace(p.target, func(ns *nsHandle, sockets []socket) ([]Cut, error) {
			sockets = slices.DeleteFunc(sockets, func(s socket) bool { return s.tag.Multipath })
			if len(sockets) == 0 || ns.rawErr != nil {
				return nil, ns.rawErr
			}
			found.Store(true)
			return p.empty(ctx, ns, sockets, spread), nil
		})
		if cuts, spread = append(cuts, some...), 0; !found.Load() || !sleep(ctx, lookAgainAfter) {
			return cuts
		}
	}
}

func (p *pacer) empty(ctx context.Context, ns *nsHandle, sockets []socket, spread time.Duration) (cuts []Cut) {
	var (
		all sync.WaitGroup
		mu  sync.Mutex // guards cuts
	)
	for i := range sockets {
		s := &sockets[i]
		if s.connecting() {
			continue
		}
		all.Go(func() {
			if sleep(ctx, rand.N(spread+1)) && p.cutWhenQuiet(ctx, ns, s) {
				mu.Lock()
				defer mu.Unlock()
				cuts = append(cuts, s.cut(WhenQuiet))
			}
		})
	}
	all.Wait()
	return cuts
}

// cutWhenQuiet follows a socket in turns, so that one which is never quiet does not
// keep the others waiting. An idle one needs no turn.
func (p *pacer) cutWhenQuiet(ctx context.Context, ns *nsHandle, s *socket) bool {
	if s.framed() {
		ns.filter.attach() // now, as the quiet moment would not wait for it
	}
	cut, err := ns.follow(ctx, s, 0)
	for !cut && err == nil {
		select {
		case p.room <- struct{}{}:
			cut, err = ns.follow(ctx, s, turnLasts)
			<-p.room
		case <-ctx.Done():
			return false
		}
	}
	if errors.Is(err, errResetIgnored) {
		<-ctx.Done() // at the deadline Reset destroys it
	}
	if cut && s.takesFIN() {
		if stillOpen := ns.awaitClose([]socket{*s}); len(stillOpen) > 0 {
			_ = ns.destroy(s) // if it survives, the last pass says so
		}
	}
	return cut
}

// follow cuts a socket if it is quiet within that time.
func (ns *nsHandle) follow(ctx context.Context, s *socket, turn time.Duration) (cut bool, err error) {
	var pattern trafficPattern
	for began, attempts := time.Now(), 0; ; time.Sleep(sampleEvery) {
		if err = ns.refresh(s); attempts > 0 && errors.Is(err, errGone) || s.takesFIN() && !s.established() {
			s.resetServer(ns.raw)
			return true, nil
		}
		switch ns.filter.release(s); {
		case err != nil || ctx.Err() != nil:
			return false, cmp.Or(err, ctx.Err())
		case s.closed():
			return false, errGone
		case attempts == maxAttempts:
			return false, errResetIgnored
		case pattern.quiet(time.Now(), &s.info):
			if s.aim != nil {
				if err := s.aim(); err != nil {
					return false, err
				}
			}
			// The client first: every moment is one in which it could begin a request.
			// If data has come meanwhile this misses, and no harm is done.
			if s.framed() {
				ns.filter.hold(s)
			}
			if attempts++; s.takesFIN() {
				s.finishClient(ns.raw)
			} else {
				s.resetClient(ns.raw)
			}
		case time.Since(began) >= turn:
			return false, nil
		}
	}
}

// sleep returns false if ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
