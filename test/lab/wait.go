package lab

import "time"

// waitLimit bounds the lab's own waits. They take far less on an idle machine.
var waitLimit = 90 * time.Second

// SetWaitLimit changes that bound, for a program that has much to lose by one slow
// boot. Call it before New.
func SetWaitLimit(d time.Duration) { waitLimit = d }

// Eventually waits until check returns nil. It fails with the last error if that
// takes longer than within.
func (l *Lab) Eventually(within time.Duration, check func() error) {
	l.t.Helper()
	l.check(poll(within, check), "still after %v", within)
}

// Consistently fails unless check returns nil throughout the period.
func (l *Lab) Consistently(period time.Duration, check func() error) {
	l.t.Helper()
	for start := time.Now(); ; time.Sleep(samplePause) {
		elapsed := time.Since(start)
		l.check(check(), "after %v of %v", elapsed.Round(time.Millisecond), period)
		if elapsed >= period {
			return
		}
	}
}

// samplePause is the time between two looks at something that must stay true.
const samplePause = 25 * time.Millisecond

// longestPause is the most time between two tries of a check.
var longestPause = samplePause

// SetLongestPause trades the precision of waits for processor time, of which a check
// can take more than the cluster that it watches. Call it before New.
func SetLongestPause(d time.Duration) { longestPause = d }

func poll(within time.Duration, check func() error) error {
	deadline := time.Now().Add(within)
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}
