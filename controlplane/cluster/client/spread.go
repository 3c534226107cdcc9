package client

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// A spread is the time over which all agents do something that they all have cause to do at once.
type spread struct {
	mu      sync.Mutex // guards the rest
	over    time.Duration
	changed chan struct{} // closed when that changes; nil while nobody has waited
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

// wait waits for this agent's random share. When the spread changes, it draws again.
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
