package main

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

// A read that takes longer than this, or this much longer than another, is slow.
const slowRead = time.Second

// The baseline prober reads from all apiservers at once, past apivip. It tells when a
// server that the soak left alone is unwell all the same: in an election, after
// a lost quorum, or on a machine that is short of CPU.
type baselineProber struct {
	mu         sync.Mutex // guards the rest
	responsive []netip.AddrPort
	lagged     map[netip.AddrPort][]time.Time // when it was slow, and another was not
	looked     time.Time                      // when the last look that has ended began
}

func startBaselineProber(t lab.T, c *outage.Cluster) *baselineProber {
	r := &baselineProber{lagged: map[netip.AddrPort][]time.Time{}}
	outage.Repeat(t, time.Second, func() { r.look(c.Servers()) })
	return r
}

func (r *baselineProber) look(servers []*lab.Server) {
	began, took := time.Now(), make([]time.Duration, len(servers))
	var reads sync.WaitGroup
	for i, s := range servers {
		reads.Go(func() {
			if took[i] = outage.ReadTimeout; outage.QuorumRead(s) == nil {
				took[i] = time.Since(began)
			}
		})
	}
	reads.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.responsive, r.looked = nil, began
	for i, s := range servers {
		if took[i] < slowRead {
			r.responsive = append(r.responsive, s.Backend())
		}
		if took[i]-slices.Min(took) >= slowRead {
			r.lagged[s.Backend()] = append(r.lagged[s.Backend()], began)
		}
	}
}

// anyResponsive reports whether one of the backends was quick at the last look.
func (r *baselineProber) anyResponsive(backends []netip.AddrPort) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(backends, func(b netip.AddrPort) bool { return slices.Contains(r.responsive, b) })
}

// sawLag reports whether a backend fell behind another in a period. It waits for
// the look that was under way at its end.
func (r *baselineProber) sawLag(backend netip.AddrPort, from, until time.Time) bool {
	_ = outage.Await(3*outage.ReadTimeout, func() error { // or else the prober has stopped
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.looked.Before(until) {
			return errors.New("it is still looking")
		}
		return nil
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.lagged[backend], func(at time.Time) bool { return at.After(from) && at.Before(until) })
}
