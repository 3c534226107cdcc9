// Package parallel asks several servers at once, so that a silent server delays no other.
package parallel

import (
	"slices"
	"sync"
)

// Map calls f once for each distinct key, all at the same time, and returns the results by key.
func Map[Key comparable, Result any](keys []Key, f func(Key) Result) map[Key]Result {
	var (
		calls   sync.WaitGroup
		mu      sync.Mutex // guards results
		results = map[Key]Result{}
	)
	for i, key := range keys {
		if slices.Index(keys, key) < i {
			continue
		}
		calls.Go(func() {
			result := f(key)
			mu.Lock()
			defer mu.Unlock()
			results[key] = result
		})
	}
	calls.Wait()
	return results
}
