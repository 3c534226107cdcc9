package reset

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/pause"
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
	p := pacer{node: n, target: target, room: make(chan struct{}, maxFollowed)}
	var sockets sync.WaitGroup
	sockets.Go(func() {
		for spread := spread; p.pass(patience, spread) && pause.For(patience, lookAgainAfter); {
			spread = 0
		}
	})
	guests := n.paceGuests(patience, target, spread)
	sockets.Wait()
	p.cuts = append(p.cuts, guests...)
	if ctx.Err() != nil {
		return p.cuts, nil
	}
	rest, err := n.Reset(target) // which also tells what kept a pass from its work
	return append(p.cuts, rest...), err
}

type pacer struct {
	node   Node
	target Target
	room   chan struct{}
	found  atomic.Bool // by this pass

	mu   sync.Mutex // guards cuts
	cuts []Cut
}

// pass deals with the sockets that there are now, and reports whether there were any.
func (p *pacer) pass(ctx context.Context, spread time.Duration) bool {
	var all sync.WaitGroup
	p.found.Store(false)
	_ = p.node.everywhere(func() error {
		sockets, err := taggedSockets(p.node.Maps)
		sockets = slices.DeleteFunc(sockets, func(s socket) bool { return !p.target.has(&s) || s.tag.Multipath })
		if len(sockets) == 0 {
			return err
		}
		// Its descriptors work from any thread, so no thread has to stay.
		post, err := openPost(p.target.Backend.Addr())
		if err == nil {
			p.found.Store(true)
			all.Go(func() { p.empty(ctx, post, sockets, spread) })
		}
		return err
	})
	all.Wait()
	return p.found.Load()
}

func (p *pacer) empty(ctx context.Context, post *post, sockets []socket, spread time.Duration) {
	defer post.close()
	var all sync.WaitGroup
	for _, s := range sockets {
		if s.State == unix.BPF_TCP_SYN_SENT {
			continue
		}
		all.Go(func() {
			if pause.For(ctx, rand.N(spread+1)) && p.cutWhenQuiet(ctx, post, s) {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.cuts = append(p.cuts, Cut{PID: s.tag.PID, Command: s.tag.Command, Method: WhenQuiet})
			}
		})
	}
	all.Wait()
}

// cutWhenQuiet follows a socket in turns, so that one which is never quiet does not
// keep the others waiting. An idle one needs no turn.
func (p *pacer) cutWhenQuiet(ctx context.Context, post *post, s socket) bool {
	cut, err := post.follow(ctx, &s, 0)
	for !cut && err == nil {
		select {
		case p.room <- struct{}{}:
			cut, err = post.follow(ctx, &s, turnLasts)
			<-p.room
		case <-ctx.Done():
			return false
		}
	}
	if errors.Is(err, errUnheard) {
		<-ctx.Done() // the deadline has other means
	}
	return cut
}

// A post is a foothold in one network namespace.
type post struct {
	wire wire
	*inspector
}

func openPost(to netip.Addr) (*post, error) {
	wire, err := openWire(to)
	if err != nil {
		return nil, err
	}
	diag, err := openInspector()
	if err != nil {
		wire.close()
		return nil, err
	}
	return &post{wire: wire, inspector: diag}, nil
}

// follow cuts a socket if it is quiet within that time.
func (p *post) follow(ctx context.Context, s *socket, turn time.Duration) (cut bool, err error) {
	var beat rhythm
	for began, shots := time.Now(), 0; ; time.Sleep(glanceEvery) {
		if err = p.refresh(s); shots > 0 && errors.Is(err, errGone) {
			s.resetServer(p.wire)
			return true, nil
		}
		switch {
		case err != nil || ctx.Err() != nil:
			return false, cmp.Or(err, ctx.Err())
		case shots == maxShots:
			return false, errUnheard
		case beat.quiet(time.Now(), &s.info):
			// The client first: every moment is one in which it could begin a request.
			// If data has come meanwhile this misses, and no harm is done.
			s.resetClient(p.wire)
			shots++
		case time.Since(began) >= turn:
			return false, nil
		}
	}
}

func (p *post) close() {
	p.wire.close()
	p.inspector.close()
}
