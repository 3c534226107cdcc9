package sockets

import (
	"cmp"
	"sync"
)

// tasks collects the results of work that is done at the same time, and the first error.
type tasks[T any] struct {
	running sync.WaitGroup
	mu      sync.Mutex // guards the rest
	results []T
	err     error
}

func (t *tasks[T]) add(results ...T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.results = append(t.results, results...)
}

func (t *tasks[T]) start(task func() ([]T, error)) {
	t.running.Go(func() {
		results, err := task()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.results, t.err = append(t.results, results...), cmp.Or(t.err, err)
	})
}

func (t *tasks[T]) wait() ([]T, error) {
	t.running.Wait()
	return t.results, t.err
}
