package agent

import (
	"context"
	"time"
)

// A bell wakes one goroutine, once for any number of rings.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

// ring never blocks.
func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// wait returns at the next ring, after that time, or when ctx ends.
func (b bell) wait(ctx context.Context, most time.Duration) {
	select {
	case <-ctx.Done():
	case <-b:
	case <-time.After(most):
	}
}
