package clock

import (
	"testing"
	"testing/synctest"
	"time"
)

// A shorter sleep would skip a settling time, and bring all agents' random delays to the same instant.
func TestSleepIsNotRounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(900 * time.Millisecond)
		for _, want := range []time.Duration{time.Second, 7321 * time.Millisecond} {
			began := time.Now()
			Sleep(t.Context(), want)
			if took := time.Since(began); took != want {
				t.Errorf("a sleep of %v took %v", want, took)
			}
		}
	})
}
