package discovery

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	resolveEvery   = 15 * time.Second
	resolveRetry   = 2 * time.Second
	resolveTimeout = 10 * time.Second
)

// Seeds is the addresses and names that the operator gave. They are the way back
// for a node that was off while the whole control plane was replaced.
type Seeds struct {
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Send    func(model.Event)
	Warn    model.Warner
}

// Run nominates the seeds, and resolves the names among them again and again
// until ctx ends. A name that fails to resolve keeps its last answer, and holds
// up no other.
func (s Seeds) Run(ctx context.Context, seeds []config.Seed) {
	var (
		mu       sync.Mutex // guards answers and failures
		answers  = make([][]netip.AddrPort, len(seeds))
		failures = make([]error, len(seeds))
		names    []int
	)
	for i, seed := range seeds {
		if answers[i] = withPort([]string{seed.Host}, int32(seed.Port)); answers[i] == nil {
			names = append(names, i)
		}
	}
	nominate := func() { s.Send(model.Nominated{Source: model.SourceSeed, Backends: slices.Concat(answers...)}) }
	warn := func() { s.Warn("seed-unresolved", errors.Join(failures...), "check the name, and this node's DNS") }
	nominate()
	warn()

	var all sync.WaitGroup
	for _, i := range names {
		all.Go(func() {
			s.follow(ctx, seeds[i], func(answer []netip.AddrPort, err error) {
				mu.Lock()
				defer mu.Unlock()
				failures[i] = err
				if warn(); err == nil && !slices.Equal(answer, answers[i]) {
					answers[i] = answer
					nominate()
				}
			})
		})
	}
	all.Wait()
}

func (s Seeds) follow(ctx context.Context, seed config.Seed, handle func([]netip.AddrPort, error)) {
	client.Repeat(ctx, resolveEvery, client.Backoff(resolveRetry, resolveEvery), func() error {
		answer, err := s.resolve(ctx, seed)
		if ctx.Err() == nil {
			handle(answer, err)
		}
		return err
	})
}

func (s Seeds) resolve(ctx context.Context, seed config.Seed) ([]netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	ips, err := s.Resolve(ctx, "ip", seed.Host)
	if dns, ok := errors.AsType[*net.DNSError](err); ok && !dns.IsNotFound {
		// Its text has a new source port each time, and would be logged each time.
		err = errors.New("lookup " + seed.Host + ": no answer from " + cmp.Or(dns.Server, "DNS"))
	}
	var answer []netip.AddrPort
	for _, ip := range ips {
		answer = append(answer, netip.AddrPortFrom(ip.Unmap(), seed.Port))
	}
	slices.SortFunc(answer, netip.AddrPort.Compare)
	return answer, err
}
