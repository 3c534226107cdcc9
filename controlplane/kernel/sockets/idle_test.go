package sockets

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestIdle(t *testing.T) {
	now := time.Now()
	known := Evidence{Sampled: true, EndedBefore: now.Add(-4 * time.Second)}
	for name, c := range map[string]struct {
		change   func(*activity)
		evidence Evidence
		want     bool
	}{
		"it last sent before the oldest request":  {func(*activity) {}, known, true},
		"it has sent since":                       {func(a *activity) { a.Last_data_sent = 3999 }, known, false},
		"an hour of silence, but no sample":       {func(a *activity) { a.Last_data_sent, a.Last_data_recv = 3_600_000, 3_500_000 }, Evidence{}, false},
		"the server has not acknowledged it all":  {func(a *activity) { a.Unacked = 1 }, known, false},
		"a request waits for the server's window": {func(a *activity) { a.Notsent_bytes = 1 }, known, false},
		"the client has not read it all":          {func(a *activity) { a.unread = 1 }, known, false},
		"a response is still arriving":            {func(a *activity) { a.Last_data_recv = 199 }, known, false},
	} {
		seen := activity{TCPInfo: unix.TCPInfo{Last_data_sent: 5000, Last_data_recv: 1000}}
		if c.change(&seen); seen.idle(now, c.evidence) != c.want {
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
