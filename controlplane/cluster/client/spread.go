package client

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// A spread is a window of random delay. It keeps all agents from reacting to one event at the same moment.
type spread struct {
	mu      sync.Mutex // guards the rest
	over    time.Duration
	changed chan struct{} // closed when the window changes; nil until somebody waits
}

func (s *spread) set(over time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if over != s.over && s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
	s.over = over
}

// wait waits for a random part of the window. If the window changes, it draws a new delay.
func (s *spread) wait(ctx context.Context) {
	for {
		s.mu.Lock()
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		share, changed := rand.N(s.over+1), s.changed
		s.mu.Unlock()

		select {
		case <-changed:
		case <-time.After(share):
			return
		case <-ctx.Done():
			return
		}
	}
}
