package discovery

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/host/dns"
)

const (
	resolveEvery = 15 * time.Second
	resolveRetry = 2 * time.Second
)

// Answers has the addresses of each host that has resolved so far.
type Answers map[string][]netip.Addr

// FollowNames resolves hosts periodically until ctx ends. It calls handle at once, and again
// after each look-up, with the answers and whether they have changed. A name that fails to
// resolve keeps its last answer and does not delay the other names.
func FollowNames(ctx context.Context, resolver dns.Resolver, hosts []string, handle func(answers Answers, changed bool, failure error)) {
	var (
		mu      sync.Mutex // guards answers and failures
		answers = Answers{}
		names   []string
	)
	for _, host := range hosts {
		if ip := parseIP(host); ip.IsValid() {
			answers[host] = []netip.Addr{ip}
		} else if !slices.Contains(names, host) {
			names = append(names, host)
		}
	}
	handle(maps.Clone(answers), true, nil)

	failures := make([]error, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		all.Go(func() {
			client.Repeat(ctx, resolveEvery, client.Backoff(resolveRetry, resolveEvery), func() error {
				answer, err := resolver.Lookup(ctx, name)
				mu.Lock()
				defer mu.Unlock()
				failures[i] = err
				changed := err == nil && !slices.Equal(answer, answers[name])
				if changed {
					answers[name] = answer
				}
				if ctx.Err() == nil {
					handle(maps.Clone(answers), changed, errors.Join(failures...))
				}
				return err
			})
		})
	}
	all.Wait()
}
