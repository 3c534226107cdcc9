package sockets

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/host/clock"
)

const (
	// The end of a response may still be on its way when the server has finished with the request.
	settlesAfter   = 200 * time.Millisecond
	lookAgainAfter = 200 * time.Millisecond
	longestScatter = time.Second

	// Sampling a connection's traffic is costly, so only this many are sampled at one time.
	maxFollowed = 32
	turnLasts   = 3 * followFor
)

// Evidence is model.Evidence on this machine's clock.
type Evidence struct {
	Sampled, Quick    bool
	EndedBefore, AsOf time.Time // zero if nothing is known
}

// EvidenceOf returns the latest evidence for a backend. The address is invalid if the connection's server is unknown.
type EvidenceOf func(backend netip.AddrPort) Evidence

// activity is one reading of a connection.
type activity struct {
	unix.TCPInfo
	unread uint32 // bytes that the client has yet to take
}

// settled reports whether nothing is on its way in either direction.
func (a *activity) settled() bool {
	return a.Unacked == 0 && a.Notsent_bytes == 0 && a.unread == 0 && milliseconds(a.Last_data_recv) >= settlesAfter
}

// A waiter waits for the moment to cut one connection.
type waiter struct {
	*mover
	backend   netip.AddrPort
	read      func(mayCut bool) (activity, error)
	guessFrom time.Time // when a drain may begin to guess, if the server's requests are being sampled

	sends     sends
	readAt    time.Time
	following bool // it holds one of the maxFollowed slots
	pattern   trafficPattern
}

func (m *mover) newWaiter(backend netip.AddrPort, read func(mayCut bool) (activity, error)) *waiter {
	return &waiter{mover: m, backend: backend, read: read, guessFrom: m.began.Add(m.Spread + rand.N(m.Spread/4+1) - followFor)}
}

// wait returns nil when the connection may be cut, which is always just after a reading.
func (w *waiter) wait(ctx context.Context) error {
	for pause := time.Duration(0); clock.Sleep(ctx, pause); pause = w.pause() {
		var evidence Evidence
		if w.Evidence != nil {
			evidence = w.Evidence(w.backend)
		}
		guessing := w.Drain && (!evidence.Sampled || evidence.Quick && time.Now().After(w.guessFrom))
		if !guessing {
			w.stopFollowing()
		}
		seen, err := w.read(guessing || w.sends.lastRequest.Before(evidence.EndedBefore))
		if err != nil {
			return err
		}
		w.readAt = time.Now()
		w.sends.note(w.readAt, &seen, evidence)
		if w.idle(&seen, evidence) || guessing && w.guess(&seen, evidence) {
			return nil
		}
	}
	return ctx.Err()
}

// idle reports whether all requests on the connection have ended, the client has their
// responses, and it is not about to write.
func (w *waiter) idle(seen *activity, e Evidence) bool {
	return w.sends.lastRequest.Before(e.EndedBefore) && seen.settled() &&
		(w.sends.clear(w.readAt) || w.Drain && !w.sends.writeDue(w.readAt))
}

// pause returns the time until the next reading. It is partly random, because new evidence reaches all nodes at once.
func (w *waiter) pause() time.Duration {
	if w.following {
		return sampleEvery
	}
	return lookAgainAfter + rand.N(min(w.Spread/10, longestScatter)+1)
}

// guess reports whether the traffic pattern suggests that no request is open. Connections take
// turns to be sampled, so that a connection that is never quiet does not keep the others waiting.
func (w *waiter) guess(seen *activity, evidence Evidence) bool {
	if !w.following {
		w.pattern = trafficPattern{}
	}
	// If the server's requests are sampled, only that evidence may judge a long silence.
	w.pattern.rhythmOnly = evidence.Sampled
	if w.pattern.quiet(w.readAt, &seen.TCPInfo) && seen.unread == 0 {
		return true
	}
	if !w.following {
		select {
		case w.room <- struct{}{}:
			w.following = true
		default:
		}
	} else if w.readAt.Sub(w.pattern.began) >= turnLasts && len(w.room) == cap(w.room) {
		w.stopFollowing()
	}
	return false
}

func (w *waiter) stopFollowing() {
	if w.following {
		w.following = false
		<-w.room
	}
}
