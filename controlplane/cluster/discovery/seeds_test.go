package discovery

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// sowing is a run of Seeds, in a synctest bubble. The name "cp" has the answer
// that the test gives it, and any other never gets one.
type sowing struct {
	mu        sync.Mutex // guards all
	ips       []netip.Addr
	err       error
	nominated []string
	warning   string
}

func (s *sowing) run(ctx context.Context, seeds ...config.Seed) {
	Seeds{
		Resolve: func(ctx context.Context, _, host string) ([]netip.Addr, error) {
			if host != "cp" {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.ips, s.err
		},
		Send: func(e model.Event) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.nominated = append(s.nominated, describe(e))
		},
		Warn: func(_ problem.Problem, err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.warning = fmt.Sprint(err)
		},
	}.Run(ctx, seeds)
}

func (s *sowing) answer(err error, ips ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ips, s.err = nil, err
	for _, ip := range ips {
		s.ips = append(s.ips, netip.MustParseAddr(ip))
	}
}

// expect lets time pass, and checks what was nominated in it and what warning stands.
func (s *sowing) expect(t *testing.T, after time.Duration, nominated, warning string) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if fmt.Sprint(s.nominated) != nominated || s.warning != warning {
		t.Errorf("got %v and warning %q, want %s and %q", s.nominated, s.warning, nominated, warning)
	}
	s.nominated = nil
}

func TestFailingNameKeepsItsLastAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sowing
		s.answer(nil, "192.0.2.3", "::ffff:192.0.2.2")
		go s.run(t.Context(), config.Seed{Host: "192.0.2.1", Port: 1}, config.Seed{Host: "cp", Port: 2})
		s.expect(t, 0, "[{seed [192.0.2.1:1]} {seed [192.0.2.1:1 192.0.2.2:2 192.0.2.3:2]}]", "<nil>")

		s.answer(nil, "192.0.2.2", "192.0.2.3") // only the order is new
		s.expect(t, time.Minute, "[]", "<nil>")
		s.answer(&net.DNSError{Name: "cp", Err: "no such host", IsNotFound: true})
		s.expect(t, time.Minute, "[]", "lookup cp: no such host")
		s.answer(&net.DNSError{Name: "cp", Server: "192.0.2.53:53", Err: "read udp 192.0.2.9:40123: i/o timeout"})
		s.expect(t, time.Minute, "[]", "lookup cp: no answer from 192.0.2.53:53")
		s.answer(&net.DNSError{Name: "cp", Err: "i/o timeout"})
		s.expect(t, time.Minute, "[]", "lookup cp: no answer from DNS")
		s.answer(nil, "192.0.2.4")
		s.expect(t, resolveEvery, "[{seed [192.0.2.1:1 192.0.2.4:2]}]", "<nil>")
	})
}

func TestSlowNameHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sowing
		s.answer(nil, "192.0.2.2")
		go s.run(t.Context(), config.Seed{Host: "slow", Port: 1}, config.Seed{Host: "cp", Port: 2})
		s.expect(t, 0, "[{seed []} {seed [192.0.2.2:2]}]", "<nil>")
		s.expect(t, dns.Timeout, "[]", "context deadline exceeded")
	})
}
