package client

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"
)

// A Lane is a way to the API that the core can move from one backend to
// another. All that runs on a lane shares one connection.
type Lane struct {
	dialer Dialer

	mu     sync.Mutex // guards what follows
	stay   *stay
	spread time.Duration
}

// stay is the time that a lane spends on one backend, or on none.
type stay struct {
	client *Client
	over   context.Context //nolint:containedctx // it is a signal, and belongs to no call
	end    context.CancelFunc
	users  sync.WaitGroup
}

func newStay(client *Client) *stay {
	over, end := context.WithCancel(context.Background())
	return &stay{client: client, over: over, end: end}
}

// NewLane returns a lane that leads nowhere yet.
func NewLane(dialer Dialer) *Lane { return &Lane{dialer: dialer, stay: newStay(nil)} }

// Move sends the lane to a backend, or to none, and never blocks. What starts
// again on the lane does so at a random moment within spread.
func (l *Lane) Move(backend netip.AddrPort, spread time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spread = spread
	old := l.stay
	if old.client == nil && !backend.IsValid() || old.client != nil && old.client.Backend == backend {
		return
	}

	var client *Client
	if backend.IsValid() {
		client, _ = l.dialer.Client(backend) // fails only for an invalid address
	}
	l.stay = newStay(client)
	old.end()
	if old.client != nil {
		go func() {
			old.users.Wait()
			old.client.Close()
		}()
	}
}

// Use waits for the lane to lead somewhere, and calls f with a context that
// ends when it moves on. It reports whether it did move.
func (l *Lane) Use(ctx context.Context, f func(context.Context, *Client)) (moved bool) {
	for ctx.Err() == nil {
		l.mu.Lock()
		stay := l.stay
		stay.users.Add(1)
		l.mu.Unlock()

		here, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(stay.over, cancel)
		if stay.client != nil {
			f(here, stay.client)
		} else {
			<-here.Done()
		}
		stop()
		cancel()
		stay.users.Done()
		if stay.client != nil {
			return stay.over.Err() != nil
		}
	}
	return false
}

// Pause waits before something starts again: for least, unless the lane moves
// first, and then for this agent's random share of the spread.
func (l *Lane) Pause(ctx context.Context, least time.Duration) {
	l.Use(ctx, func(ctx context.Context, _ *Client) { sleep(ctx, least) })
	l.mu.Lock()
	spread := l.spread
	l.mu.Unlock()
	sleep(ctx, rand.N(spread+1))
}
