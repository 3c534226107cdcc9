package agent

import (
	"context"
	"time"

	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const saveRetry = 2 * time.Second

// A latestValue passes values to another goroutine, which gets only the newest.
type latestValue[T any] chan T

func newLatestValue[T any]() latestValue[T] { return make(latestValue[T], 1) }

// put replaces a value that was not received. With one sender it never blocks.
func (m latestValue[T]) put(value T) {
	select {
	case <-m:
	default:
	}
	m <- value
}

// save writes the core's memory to disk, so that a slow or full one holds up
// nothing else.
func (a *agent) save(ctx context.Context, store *state.Store, damaged bool) {
	var (
		memory = a.latest.Load().Memory
		retry  <-chan time.Time
	)
	if damaged && len(memory.Backends) > 0 {
		retry = time.After(0)
	}
	for {
		select {
		case memory = <-a.toSave:
		case <-retry:
		case <-ctx.Done():
			if len(a.toSave) == 0 {
				return
			}
			memory = <-a.toSave
		}
		retry = a.trySave(store, memory)
	}
}

// trySave returns when to try again, which after a success is never.
func (a *agent) trySave(store *state.Store, memory model.Memory) <-chan time.Time {
	err := store.Save(memory)
	a.warnings.Warn(problem.StateUnwritable.About(a.StateDir), err)
	if err != nil {
		return time.After(saveRetry)
	}
	return nil
}
