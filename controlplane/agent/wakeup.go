package agent

import (
	"context"
	"time"
)

// A wakeup wakes one goroutine, once for any number of notifications.
type wakeup chan struct{}

func newWakeup() wakeup { return make(wakeup, 1) }

// notify never blocks.
func (w wakeup) notify() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// wait returns at the next notification, after the timeout, or when ctx ends.
func (w wakeup) wait(ctx context.Context, timeout time.Duration) {
	select {
	case <-ctx.Done():
	case <-w:
	case <-time.After(timeout):
	}
}
