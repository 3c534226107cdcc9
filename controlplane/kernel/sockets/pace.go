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
	// A socket's rhythm is followed this closely,
	glanceEvery = 2 * time.Millisecond
	// and so only that many at one time.
	maxFollowed = 32
	turnLasts   = 3 * followFor
	maxShots    = 10
	// For a connect that has yet to finish.
	lookAgainAfter = 100 * time.Millisecond
)

var errUnheard = errors.New("the socket ignores resets")

// Pace is Reset for a backend that still works. It comes to each socket at a random
// moment within spread, and cuts it when it next seems to have no request
// outstanding. At the deadline it cuts what is left. If ctx ends, it cuts no more.
func (n Node) Pace(ctx context.Context, target Target, spread time.Duration, deadline time.Time) ([]Cut, error) {
	patience, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var (
		p       = pacer{node: n, target: target, room: make(chan struct{}, maxFollowed)}
		cuts    []Cut
		sockets sync.WaitGroup
	)
	sockets.Go(func() { cuts = p.run(patience, spread) })
	guests := n.paceGuests(patience, target, spread)
	sockets.Wait()
	if cuts = append(cuts, guests...); ctx.Err() != nil {
		return cuts, nil
	}
	rest, err := n.Reset(target) // which also tells what kept a pass from its work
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
		some, _ := p.node.eachPost(p.target, func(post *post, sockets []socket) ([]Cut, error) {
			sockets = slices.DeleteFunc(sockets, func(s socket) bool { return s.tag.Multipath })
			if len(sockets) == 0 || post.wireErr != nil {
				return nil, post.wireErr
			}
			found.Store(true)
			return p.empty(ctx, post, sockets, spread), nil
		})
		if cuts, spread = append(cuts, some...), 0; !found.Load() || !sleep(ctx, lookAgainAfter) {
			return cuts
		}
	}
}

func (p *pacer) empty(ctx context.Context, post *post, sockets []socket, spread time.Duration) (cuts []Cut) {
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
			if sleep(ctx, rand.N(spread+1)) && p.cutWhenQuiet(ctx, post, s) {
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
func (p *pacer) cutWhenQuiet(ctx context.Context, post *post, s *socket) bool {
	if s.framed() {
		post.filter.attach() // now, as the quiet moment would not wait for it
	}
	cut, err := post.follow(ctx, s, 0)
	for !cut && err == nil {
		select {
		case p.room <- struct{}{}:
			cut, err = post.follow(ctx, s, turnLasts)
			<-p.room
		case <-ctx.Done():
			return false
		}
	}
	if errors.Is(err, errUnheard) {
		<-ctx.Done() // the deadline has other means
	}
	if cut && s.takesFIN() {
		if deaf := post.awaitClose([]socket{*s}); len(deaf) > 0 {
			_ = post.destroy(s) // if it survives, the last pass says so
		}
	}
	return cut
}

// follow cuts a socket if it is quiet within that time.
func (p *post) follow(ctx context.Context, s *socket, turn time.Duration) (cut bool, err error) {
	var beat rhythm
	for began, shots := time.Now(), 0; ; time.Sleep(glanceEvery) {
		if err = p.refresh(s); shots > 0 && errors.Is(err, errGone) || s.takesFIN() && !s.established() {
			s.resetServer(p.wire)
			return true, nil
		}
		switch p.filter.release(s); {
		case err != nil || ctx.Err() != nil:
			return false, cmp.Or(err, ctx.Err())
		case s.closed():
			return false, errGone
		case shots == maxShots:
			return false, errUnheard
		case beat.quiet(time.Now(), &s.info):
			// The client first: every moment is one in which it could begin a request.
			// If data has come meanwhile this misses, and no harm is done.
			if s.framed() {
				p.filter.hold(s)
			}
			if shots++; s.takesFIN() {
				s.finishClient(p.wire)
			} else {
				s.resetClient(p.wire)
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
