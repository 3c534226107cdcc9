// Package pause is time.Sleep for work that can be called off.
package pause

import (
	"context"
	"time"
)

// For waits for d, or for ctx to end, and reports whether the work is to go on.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
