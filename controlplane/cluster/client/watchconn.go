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
}

func newSession(client *Client) *session {
	over, end := context.WithCancel(context.Background())
	return &session{client: client, over: over, end: end}
}

// NewWatchConn returns a WatchConn that has no backend yet.
func NewWatchConn(dialer Dialer) *WatchConn {
	return &WatchConn{link: &link{dialer: dialer, session: newSession(nil)}}
}

// Share returns a WatchConn that uses the same connection, and has its own spread.
func (c *WatchConn) Share() *WatchConn { return &WatchConn{link: c.link} }

// Spread changes the window in which each watch restarts, even for watches that are already waiting.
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
		client = c.dialer.Client(backend)
	}
	c.session = newSession(client)
	old.end()
	if old.client != nil {
		old.client.Close()
	}
}

// Use waits until there is a backend, and calls f with a context that ends at
// the next Move. It reports whether there was such a move.
func (c *WatchConn) Use(ctx context.Context, f func(context.Context, *Client)) (moved bool) {
	for ctx.Err() == nil {
		c.mu.Lock()
		session := c.session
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
		if session.client != nil {
			return session.over.Err() != nil
		}
	}
	return false
}

// Pause waits before a retry. It waits for least, or until the next Move, and then for
// a random part of the spread.
func (c *WatchConn) Pause(ctx context.Context, least time.Duration) {
	c.Use(ctx, func(ctx context.Context, _ *Client) { clock.Sleep(ctx, least) })
	c.spread.wait(ctx)
}
