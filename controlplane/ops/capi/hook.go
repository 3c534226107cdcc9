// Package capi drains an apiserver before Cluster API takes its Machine away.
//
// Each control-plane Machine gets a pre-drain hook, which holds up its deletion.
// A deleted one gets the annotation that Cluster API copies to the Node, and
// loses the hook when the window is over.
//
// All that must last is on the Machine. After a restart the window starts over,
// but the deadline counts from the deletionTimestamp, by the API's own clock.
// Every step can be repeated, so two copies may run at once.
package capi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/pause"
)

const (
	lookEvery  = 250 * time.Millisecond
	firstRetry = time.Second
	lastRetry  = 8 * time.Second
)

type hook struct {
	api    *client.API
	timing Timing
	log    *slog.Logger

	mu       sync.Mutex // guards machines, and what it points to
	machines map[types.UID]*tracked
	// swept is false while a hooked Machine may have lost its label, and so our attention.
	swept atomic.Bool
}

// tracked is a Machine, with times from this process's monotonic clock.
type tracked struct {
	machine
	deletedSince, drainingSince time.Time
	retry                       time.Duration
	notBefore                   time.Time
}

// Run keeps the hooks until ctx ends. It outlasts every error.
func Run(ctx context.Context, api *client.API, timing Timing, log *slog.Logger) {
	h := &hook{api: api, timing: timing, log: log}
	log.Info("starting", "window", timing.Window, "deadline", timing.Deadline)

	// Apart, so that a release does not wait for a list that hangs.
	var following sync.WaitGroup
	following.Go(func() { h.follow(ctx) })
	for ctx.Err() == nil {
		if m, s := h.mostUrgent(); s != nil {
			h.take(ctx, m, s)
		} else {
			pause.For(ctx, lookEvery)
		}
	}
	following.Wait()
}

func (h *hook) follow(ctx context.Context) {
	for retry := firstRetry; ctx.Err() == nil; pause.For(ctx, retry) {
		if !h.swept.Swap(true) {
			if _, err := release(ctx, h.api, "!"+controlPlaneLabel); err != nil && ctx.Err() == nil {
				h.swept.Store(false)
				h.log.Warn("cannot remove hooks from Machines that are not of a control plane", "error", err)
			}
		}
		machines, err := list(ctx, h.api, controlPlaneLabel)
		if err == nil {
			h.listed(machines.Items)
			err = watchFrom(ctx, h.api, machines, h.changed)
		}
		if err == nil || ctx.Err() != nil {
			retry = firstRetry
		} else {
			retry = min(2*retry, lastRetry)
			h.log.Warn("cannot follow the Machines", "error", err, "retry", retry)
		}
	}
}

func (h *hook) listed(machines []machine) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.machines
	h.machines = map[types.UID]*tracked{}
	for _, m := range machines {
		h.machines[m.UID] = before[m.UID].updated(m)
	}
	for uid, t := range before {
		if h.machines[uid] == nil && t.has(hookAnnotation) {
			h.swept.Store(false)
		}
	}
}

func (h *hook) changed(kind watch.EventType, m machine) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if kind == watch.Deleted {
		delete(h.machines, m.UID)
		if m.has(hookAnnotation) {
			h.swept.Store(false)
		}
	} else {
		h.machines[m.UID] = h.machines[m.UID].updated(m)
	}
}

// updated takes a nil t, for a Machine that is new.
func (t *tracked) updated(m machine) *tracked {
	if t == nil {
		t = &tracked{}
	}
	t.machine = m
	t.ManagedFields = nil // most of its size
	if m.DeletionTimestamp != nil && t.deletedSince.IsZero() {
		t.deletedSince = time.Now()
	}
	if !m.draining() || m.paused() { // nothing is copied to the Node while it is paused
		t.drainingSince = time.Time{}
	} else if t.drainingSince.IsZero() {
		t.drainingSince = time.Now()
	}
	return t
}

// mostUrgent puts deleted Machines first: at a first start, thousands may want a hook.
func (h *hook) mostUrgent() (chosen machine, due *step) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.machines {
		if time.Now().Before(t.notBefore) {
			continue
		}
		if s := h.timing.next(h.situationOf(t)); s != nil {
			if chosen, due = t.machine, s; t.DeletionTimestamp != nil {
				break
			}
		}
	}
	return chosen, due
}

func (h *hook) situationOf(t *tracked) situation {
	s := situation{machine: t.machine}
	if t.DeletionTimestamp == nil {
		return s
	}
	// Our own count bounds the wait, should the API's clock be set back.
	s.deletedFor = max(h.api.Age(t.DeletionTimestamp.Time), time.Since(t.deletedSince))
	if !t.drainingSince.IsZero() {
		s.drainingFor = time.Since(t.drainingSince)
	}
	for _, other := range h.machines {
		if other.Namespace == t.Namespace && other.Spec.ClusterName == t.Spec.ClusterName && other.DeletionTimestamp == nil {
			s.survivors++
		}
	}
	return s
}

func (h *hook) take(ctx context.Context, m machine, s *step) {
	patched, err := patch(ctx, h.api, m, s.edit)
	switch {
	case err == nil:
		h.log.Info(s.done, "machine", m.String(), "reason", s.reason)
	case ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err): // of those the watch will tell
		h.log.Warn("cannot annotate a Machine", "machine", m.String(), "error", err)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	switch t := h.machines[m.UID]; {
	case t == nil:
	case err != nil:
		t.retry = min(max(2*t.retry, firstRetry), lastRetry)
		t.notBefore = time.Now().Add(t.retry)
	default:
		if t.retry = 0; t.ResourceVersion == m.ResourceVersion { // or the watch has come first
			t.updated(patched)
		}
	}
}

// Cleanup removes the hook from every Machine that it can, and returns those.
func Cleanup(ctx context.Context, api *client.API) (released []string, err error) {
	return release(ctx, api, "")
}

func release(ctx context.Context, api *client.API, selector string) (released []string, err error) {
	machines, err := list(ctx, api, selector)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, m := range machines.Items {
		if !m.has(hookAnnotation) {
			continue
		}
		_, err := patch(ctx, api, m, edit{Annotations: map[string]*string{hookAnnotation: nil}})
		if err == nil {
			released = append(released, m.String())
		} else if !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("remove the hook from %s: %w", m, err))
		}
	}
	return released, errors.Join(errs...)
}
