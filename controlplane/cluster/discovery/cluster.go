// Package discovery follows the sources that name backends. Each source sends its whole
// list whenever the list changes. Only the core admits or removes a backend.
package discovery

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/host/clock"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// Cluster is the sources that live in the API.
type Cluster struct {
	Conn *client.WatchConn
	Send func(model.Event)
	Warn model.Warner
	// Poll, if set, is the least time between lists, and nothing is watched.
	Poll time.Duration
	// Late makes each source wait for a random part of the spread before it starts.
	Late bool
}

// Run follows every source until ctx ends.
func (c Cluster) Run(ctx context.Context) {
	var all sync.WaitGroup
	for _, follow := range []func(context.Context){c.service, c.endpoints, c.nodes, c.identities, c.size} {
		all.Go(func() {
			if c.Late {
				c.Conn.Pause(ctx, 0)
			}
			follow(ctx)
		})
	}
	all.Wait()
}

const repeatRetry = 5 * time.Second

// repeat makes a request about once in each period, and sooner after a failure.
func (c Cluster) repeat(ctx context.Context, period time.Duration, report func(error), ask func(context.Context, *client.Client) error) {
	backoff := client.Backoff(repeatRetry, period)
	for retry := backoff; ctx.Err() == nil; c.Conn.Pause(ctx, 0) {
		wait := period/2 + rand.N(period)
		c.Conn.Use(ctx, func(ctx context.Context, api *client.Client) {
			err := ask(ctx, api)
			switch {
			case ctx.Err() != nil:
				wait = 0 // the connection moved
				return
			case err != nil:
				wait = retry.Step()
			default:
				retry = backoff
			}
			report(err)
		})
		clock.Sleep(ctx, wait)
	}
}

// WarnUnreadable turns the failures to read one kind of object into a warning.
func WarnUnreadable(warn model.Warner, unreadable problem.Problem, what string) func(error) {
	return func(err error) {
		found := unreadable
		if apierrors.IsForbidden(err) {
			found = unreadable.With(problem.GrantRoles)
		}
		if errors.As(err, new(client.LimitError)) {
			found = unreadable.With(problem.RemoveExcess)
		}
		if err != nil {
			err = fmt.Errorf("cannot read %s: %w", what, err)
		}
		warn(found, err)
	}
}

// Background runs f in a goroutine. The returned function cancels f and waits for it to return.
func Background(ctx context.Context, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}
