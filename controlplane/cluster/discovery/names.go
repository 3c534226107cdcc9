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
)

const (
	resolveEvery   = 15 * time.Second
	resolveRetry   = 2 * time.Second
	resolveTimeout = 10 * time.Second
	maxAnswers     = 64 // for one name
)

// Resolver has the signature of net.Resolver.LookupNetIP.
type Resolver func(ctx context.Context, network, host string) ([]netip.Addr, error)

// Follow resolves hosts again and again until ctx ends. It calls handle at once, and then
// after each try, with the addresses of each host and whether those have changed. A name
// that fails to resolve keeps its last answer, and holds up no other.
func (r Resolver) Follow(ctx context.Context, hosts []string, handle func(answers [][]netip.Addr, changed bool, failure error)) {
	var (
		mu       sync.Mutex // guards answers and failures
		answers  = make([][]netip.Addr, len(hosts))
		failures = make([]error, len(hosts))
		names    []int
	)
	for i, host := range hosts {
		if ip := parseIP(host); ip.IsValid() {
			answers[i] = []netip.Addr{ip}
		} else {
			names = append(names, i)
		}
	}
	handle(slices.Clone(answers), true, nil)

	var all sync.WaitGroup
	for _, i := range names {
		all.Go(func() {
			client.Repeat(ctx, resolveEvery, client.Backoff(resolveRetry, resolveEvery), func() error {
				answer, err := r.Resolve(ctx, hosts[i])
				mu.Lock()
				defer mu.Unlock()
				changed := err == nil && !slices.Equal(answer, answers[i])
				if failures[i] = err; changed {
					answers[i] = answer
				}
				if ctx.Err() == nil {
					handle(slices.Clone(answers), changed, errors.Join(failures...))
				}
				return err
			})
		})
	}
	all.Wait()
}

// Resolve looks a name up once. It refuses an answer that is past the limit.
func (r Resolver) Resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	ips, err := r(ctx, "ip", host)
	if dns, ok := errors.AsType[*net.DNSError](err); ok && !dns.IsNotFound {
		// Its text has a new source port each time, and would be logged each time.
		err = errors.New("lookup " + host + ": no answer from " + cmp.Or(dns.Server, "DNS"))
	}
	if len(ips) > maxAnswers {
		return nil, client.LimitError{What: "the DNS answer for " + host, Limit: maxAnswers, Unit: "addresses"}
	}
	var answer []netip.Addr
	for _, ip := range ips {
		answer = append(answer, ip.Unmap())
	}
	slices.SortFunc(answer, netip.Addr.Compare)
	return slices.Compact(answer), err
}
