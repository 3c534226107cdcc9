package lab

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
)

// Main runs body as a test would be run, for a program, and exits. It cleans up
// after a return, a failure, a panic and Ctrl-C. Logf prints to standard output.
func Main(body func(T)) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	// Or a reader of our output that went away would end us before the cleanup.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	r, status := new(runner), 0
	select {
	case <-r.start(func() { body(r) }):
	case caught := <-signals:
		// The body runs on until it trips over what we take away.
		r.interrupted.Store(true)
		fmt.Fprintln(os.Stderr, "\ninterrupted: cleaning up")
		status = 128 + int(caught.(syscall.Signal))
	}
	for cleanup := r.lastCleanup(); cleanup != nil; cleanup = r.lastCleanup() {
		<-r.start(cleanup)
	}
	if r.Failed() {
		status = 1
	}
	os.Exit(status)
}

// runner is the T of a program.
type runner struct {
	failed, interrupted atomic.Bool

	mu       sync.Mutex // guards cleanups
	cleanups []func()
}

// start gives f a goroutine that Fatalf can end.
func (r *runner) start(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			if cause := recover(); cause != nil {
				r.Errorf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		f()
	}()
	return done
}

func (r *runner) lastCleanup() (cleanup func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := len(r.cleanups) - 1; last >= 0 {
		cleanup, r.cleanups = r.cleanups[last], r.cleanups[:last]
	}
	return cleanup
}

func (r *runner) Cleanup(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, f)
}

func (r *runner) Helper() {}

func (r *runner) Failed() bool { return r.failed.Load() }

func (r *runner) Logf(format string, args ...any) {
	if !r.interrupted.Load() {
		fmt.Printf(format+"\n", args...)
	}
}

func (r *runner) Errorf(format string, args ...any) {
	if !r.interrupted.Load() {
		r.failed.Store(true)
		fmt.Fprintf(os.Stderr, "error: "+format+"\n", args...)
	}
}

func (r *runner) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}
