package client

import (
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/apivip/apivip/controlplane/host/clock"
)

// Backoff returns the waits between failed attempts: first, and then doubled up to limit.
func Backoff(first, limit time.Duration) wait.Backoff {
	return wait.Backoff{Duration: first, Cap: limit, Factor: 2, Steps: math.MaxInt}
}

// Repeat calls attempt until ctx ends. It waits for period after a success, and
// backs off while the attempts fail.
func Repeat(ctx context.Context, period time.Duration, backoff wait.Backoff, attempt func() error) {
	for retry := backoff; ctx.Err() == nil; {
		if attempt() != nil {
			clock.Sleep(ctx, retry.Step())
		} else {
			retry = backoff
			clock.Sleep(ctx, period)
		}
	}
}
