package client

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/host/clock"
)

// A WatchConn is the connection that a group of watches shares. The core moves
// it from one backend to another.
type WatchConn struct {
	*link
	spread spread
}

// A link is what WatchConns that share a connection have in common.
type link struct {
	dialer Dialer

	mu      sync.Mutex // guards session
	session *session
}

// A session is the time that a WatchConn spends on one backend, or on none.
type session struct {
	client *Client
	over   context.Context //nolint:containedctx // it is a signal, and belongs to no call
	end    context.CancelFunc
	users  sync.WaitGroup
}

func newSession(client *Client) *session {
	over, end := context.WithCancel(context.Background())
	return &session{client: client, over: over, end: end}
}

// NewWatchConn returns one that has no backend yet.
func NewWatchConn(dialer Dialer) *WatchConn {
	return &WatchConn{link: &link{dialer: dialer, session: newSession(nil)}}
}

// Share returns one that moves with this one, and has a spread of its own.
func (c *WatchConn) Share() *WatchConn { return &WatchConn{link: c.link} }

// Spread changes the time within which each watch starts again, also for those that are waiting.
func (c *WatchConn) Spread(over time.Duration) { c.spread.set(over) }

// Move switches to a backend, or to none, and never blocks. Each watch starts
// again at a random moment within spread, so that not all agents list at once.
func (c *WatchConn) Move(backend netip.AddrPort, spread time.Duration) {
	c.Spread(spread)
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.session
	if old.client == nil && !backend.IsValid() || old.client != nil && old.client.Backend == backend {
		return
	}

	var client *Client
	if backend.IsValid() {
		client, _ = c.dialer.Client(backend) // fails only for an invalid address
	}
	c.session = newSession(client)
	old.end()
	if old.client != nil {
		go func() {
			old.users.Wait()
			old.client.Close()
		}()
	}
}

// Use waits until there is a backend, and calls f with a context that ends at
// the next Move. It reports whether there was such a move.
func (c *WatchConn) Use(ctx context.Context, f func(context.Context, *Client)) (moved bool) {
	for ctx.Err() == nil {
		c.mu.Lock()
		session := c.session
		session.users.Add(1)
		c.mu.Unlock()

		here, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(session.over, cancel)
		if session.client != nil {
			f(here, session.client)
		} else {
			<-here.Done()
		}
		stop()
		cancel()
		session.users.Done()
		if session.client != nil {
			return session.over.Err() != nil
		}
	}
	return false
}

// Pause waits before something starts again: for least, unless there is a move
// first, and then for this agent's random share of the spread.
func (c *WatchConn) Pause(ctx context.Context, least time.Duration) {
	c.Use(ctx, func(ctx context.Context, _ *Client) { clock.Sleep(ctx, least) })
	c.spread.wait(ctx)
}
