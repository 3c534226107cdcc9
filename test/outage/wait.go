package outage

import (
	"sync"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// Await is lab.Eventually for what may fail without ending the run.
func Await(within time.Duration, check func() error) error {
	for deadline := time.Now().Add(within); ; time.Sleep(250 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// Repeat calls f at intervals, on a goroutine of its own, until stop or the end of t.
func Repeat(t lab.T, interval time.Duration, f func()) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(interval); ; {
			select {
			case <-quit:
				return
			case <-ticks:
				f()
			}
		}
	}()
	stop = sync.OnceFunc(func() {
		close(quit)
		<-done
	})
	t.Cleanup(stop)
	return stop
}
