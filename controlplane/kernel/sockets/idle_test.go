package sockets

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A step is a reading, just after the client has sent that many bytes.
type step struct {
	at   float64 // seconds
	size uint64
}

func TestIdle(t *testing.T) {
	const write, never = 600, -1000
	kubelet := []step{{0, write}, {10, write}}
	for name, c := range map[string]struct {
		steps            []step
		endedBefore, now float64
		change           func(*activity)
		drain, want      bool
	}{
		"it last sent before the oldest request":  {steps: kubelet, endedBefore: 11, now: 15, want: true},
		"it has sent since":                       {steps: kubelet, endedBefore: 9.9, now: 15},
		"an hour of silence, but no sample":       {steps: kubelet, endedBefore: never, now: 3600},
		"the server has not acknowledged it all":  {steps: kubelet, endedBefore: 11, now: 15, change: func(a *activity) { a.Unacked = 1 }},
		"a request waits for the server's window": {steps: kubelet, endedBefore: 11, now: 15, change: func(a *activity) { a.Notsent_bytes = 1 }},
		"the client has not read it all":          {steps: kubelet, endedBefore: 11, now: 15, change: func(a *activity) { a.unread = 1 }},
		"a response is still arriving":            {steps: kubelet, endedBefore: 11, now: 15, change: func(a *activity) { a.Last_data_recv = 199 }},
		"a window update since":                   {steps: []step{{0, write}, {10, write}, {14, 35}}, endedBefore: 11, now: 15, want: true},
		"a short GET since":                       {steps: []step{{0, write}, {10, write}, {14, 38}}, endedBefore: 11, now: 15},
		"its next write is near":                  {steps: kubelet, endedBefore: 16, now: 19.5},
		"its next write is late":                  {steps: kubelet, endedBefore: 18, now: 21.5},
		"its writes are slow, and so far apart":   {steps: []step{{0, write}, {40, write}}, endedBefore: 41, now: 75, want: true},
		"and the next of those is near":           {steps: []step{{0, write}, {40, write}}, endedBefore: 46, now: 79.5},
		"no write has been seen yet":              {steps: kubelet[:1], endedBefore: 1, now: 5},
		"a drain does not wait for one":           {steps: kubelet[:1], endedBefore: 1, now: 5, drain: true, want: true},
		"but keeps clear of kubelet's next":       {steps: kubelet[:1], endedBefore: 6, now: 9.5, drain: true},
		"it only watches":                         {steps: kubelet[:1], endedBefore: 1, now: 16, want: true},
		"a slow write may have ended just now":    {steps: kubelet[:1], endedBefore: 18, now: 22},
	} {
		var (
			began    = time.Now()
			at       = func(seconds float64) time.Time { return began.Add(time.Duration(seconds * float64(time.Second))) }
			w        = waiter{mover: &mover{Policy: Policy{Drain: c.drain}}, readAt: at(c.now)}
			seen     = activity{TCPInfo: unix.TCPInfo{Last_data_recv: 1000}}
			evidence Evidence
		)
		for _, s := range c.steps {
			seen.Bytes_sent += s.size
			w.sends.note(at(s.at), &seen, Evidence{})
		}
		if c.change != nil {
			c.change(&seen)
		}
		if c.endedBefore != never {
			evidence.EndedBefore, evidence.AsOf = at(c.endedBefore), at(c.endedBefore+3)
		}
		w.sends.note(w.readAt, &activity{TCPInfo: unix.TCPInfo{Bytes_sent: seen.Bytes_sent}}, evidence)
		if w.idle(&seen, evidence) != c.want {
			t.Errorf("%s: idle is %v", name, !c.want)
		}
	}
}

// A write has been open for 5 s, and a watch event has come since. To TCP that looks like an answer.
func TestOnlyADrainWithNoSamplesTrustsASilence(t *testing.T) {
	for name, c := range map[string]struct {
		drain    bool
		evidence Evidence
		wantCut  bool
	}{
		"an install with no samples":         {false, Evidence{}, false},
		"a drain with no samples":            {true, Evidence{}, true},
		"a drain whose sample shows it":      {true, Evidence{Sampled: true, EndedBefore: time.Now().Add(-8 * time.Second)}, false},
		"a drain whose sample came too soon": {true, Evidence{Sampled: true, Quick: true, EndedBefore: time.Now().Add(-8 * time.Second)}, false},
	} {
		m := newMover(Node{}, Policy{Drain: c.drain, Evidence: func(netip.AddrPort) Evidence { return c.evidence }})
		w := m.newWaiter(netip.AddrPort{}, func(bool) (activity, error) {
			return activity{TCPInfo: unix.TCPInfo{Last_data_sent: 5000, Last_data_recv: 1500}}, nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		if c.wantCut {
			ctx = t.Context()
		}
		if cut := w.wait(ctx) == nil; cut != c.wantCut {
			t.Errorf("%s: cut is %v", name, cut)
		}
		cancel()
	}
}
