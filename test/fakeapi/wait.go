package fakeapi

import (
	"context"
	"testing"
	"time"
)

// waitLimit is spent only by a test that fails.
const waitLimit = 10 * time.Second

// Next returns the next value on a channel.
func Next[T any](t testing.TB, values <-chan T) T {
	t.Helper()
	select {
	case value := <-values:
		return value
	case <-time.After(waitLimit):
		t.Fatalf("no %T came in %s", *new(T), waitLimit)
		panic("unreachable")
	}
}

// Until waits for a condition.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitLimit); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s until %s", waitLimit, what)
		}
	}
}

// Background runs f until the test ends, and fails the test if f does not return then.
func Background(t testing.TB, f func(context.Context)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(t.Context())
	}()
	t.Cleanup(func() { Next(t, done) })
}
