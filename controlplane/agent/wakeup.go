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

// wait returns at the next notification, up to a second before the timeout, or when ctx ends.
func (w wakeup) wait(ctx context.Context, timeout time.Duration) {
	select {
	case <-ctx.Done():
	case <-w:
	case <-time.After(onTheSecond(timeout)):
	}
}

// onTheSecond shortens a wait of a second or more, so that it ends on a whole second. Waking up
// costs an idle agent more than its routine work does, so all of that work shares one wake-up.
func onTheSecond(wait time.Duration) time.Duration {
	if wait < time.Second {
		return wait
	}
	return time.Until(time.Now().Add(wait).Truncate(time.Second))
}

// idle is the pause in routine work. It may end up to a second early.
func idle(ctx context.Context, d time.Duration) { wakeup(nil).wait(ctx, d) }
