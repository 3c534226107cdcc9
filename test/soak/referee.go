package main

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/test/lab"
)

const (
	refereeTimeout = 2 * time.Second
	// A read that takes longer than this, or this much longer than another, is slow.
	slowRead = time.Second
)

// The referee reads from all apiservers at once, past apivip. It tells when a
// server that the soak left alone is unwell all the same: in an election, after
// a lost quorum, or on a machine that is short of CPU.
type referee struct {
	mu     sync.Mutex // guards the rest
	brisk  []netip.AddrPort
	lagged map[netip.AddrPort][]time.Time // when it was slow, and another was not
	looked time.Time                      // when the last look that has ended began
}

func startReferee(t lab.T, c *cluster) *referee {
	r := &referee{lagged: map[netip.AddrPort][]time.Time{}}
	repeat(t, time.Second, func() { r.look(c.servers()) })
	return r
}

func (r *referee) look(servers []*lab.Server) {
	began, took := time.Now(), make([]time.Duration, len(servers))
	var reads sync.WaitGroup
	for i, s := range servers {
		reads.Go(func() {
			if took[i] = refereeTimeout; quorumRead(s) == nil {
				took[i] = time.Since(began)
			}
		})
	}
	reads.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.brisk, r.looked = nil, began
	for i, s := range servers {
		if took[i] < slowRead {
			r.brisk = append(r.brisk, s.Backend())
		}
		if took[i]-slices.Min(took) >= slowRead {
			r.lagged[s.Backend()] = append(r.lagged[s.Backend()], began)
		}
	}
}

func quorumRead(s *lab.Server) error {
	ctx, cancel := context.WithTimeout(context.Background(), refereeTimeout)
	defer cancel()
	_, err := s.Admin().CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
	return err
}

// anyBrisk reports whether one of the backends was quick at the last look.
func (r *referee) anyBrisk(backends []netip.AddrPort) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(backends, func(b netip.AddrPort) bool { return slices.Contains(r.brisk, b) })
}

// sawLag reports whether a backend fell behind another in a period. It waits for
// the look that was under way at its end.
func (r *referee) sawLag(backend netip.AddrPort, from, until time.Time) bool {
	_ = await(3*refereeTimeout, func() error { // or else the referee has stopped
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
