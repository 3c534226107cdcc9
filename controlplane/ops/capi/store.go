package capi

import (
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

// store holds the control-plane Machines, as the last list and its watch show them.
type store struct {
	mu       sync.Mutex // guards machines, and what it points to
	machines map[types.UID]*tracked
	// straysReleased is false while a Machine may have lost the control-plane label,
	// so that it is no longer watched, and may still have the hook.
	straysReleased atomic.Bool
}

// tracked is a Machine, with times from this process's monotonic clock.
type tracked struct {
	machine
	changedAt                   time.Time
	deletedSince, drainingSince time.Time
	retry                       wait.Backoff
	notBefore                   time.Time
	size                        int // the Machines of its cluster; zero until it is deleted and they are counted
}

func (s *store) replace(listed []machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.machines
	s.machines = map[types.UID]*tracked{}
	for _, m := range listed {
		s.machines[m.UID] = before[m.UID].updated(m)
	}
	for uid, t := range before {
		if s.machines[uid] == nil && t.has(hookAnnotation) {
			s.straysReleased.Store(false)
		}
	}
}

func (s *store) apply(event watch.EventType, m machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if event != watch.Deleted {
		s.machines[m.UID] = s.machines[m.UID].updated(m)
		return
	}
	delete(s.machines, m.UID)
	if m.has(hookAnnotation) {
		s.straysReleased.Store(false)
	}
}

// updated records a new version of the Machine. For a Machine that is not tracked yet, t is nil.
func (t *tracked) updated(m machine) *tracked {
	if t == nil {
		t = &tracked{retry: backoff}
	}
	t.machine, t.changedAt = m, time.Now()
	t.ManagedFields = nil // they are most of a Machine's size
	if m.DeletionTimestamp != nil && t.deletedSince.IsZero() {
		t.deletedSince = time.Now()
	}
	if !m.draining() || !m.awaited() {
		t.drainingSince = time.Time{}
	} else if t.drainingSince.IsZero() {
		t.drainingSince = time.Now()
	}
	return t
}
