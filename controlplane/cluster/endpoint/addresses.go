package endpoint

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
)

// Addresses follows the DNS names of what the daemons dial. It is for one goroutine at a time.
type Addresses struct {
	Changed func() // is called from another

	hosts []string
	end   func()

	mu      sync.Mutex // guards answers
	answers discovery.Answers
}

// Stop ends the following.
func (r *Addresses) Stop() {
	if r.end != nil {
		r.end()
	}
}

// Targets returns those that are known so far, and the names that have had no answer yet.
func (r *Addresses) Targets(ctx context.Context, dialled []kubelet.Endpoint) (targets []Target, unresolved []string) {
	var hosts []string
	for _, d := range dialled {
		hosts = append(hosts, d.Host)
	}
	if hosts = slices.Compact(hosts); !slices.Equal(hosts, r.hosts) {
		r.Stop()
		r.hosts, r.end = hosts, discovery.Background(ctx, func(ctx context.Context) { r.follow(ctx, hosts) })
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range dialled {
		ips := r.answers[d.Host]
		if len(ips) == 0 {
			unresolved = append(unresolved, d.Host)
		}
		for _, ip := range ips[:min(len(ips), model.MaxVIPs)] {
			if address := netip.AddrPortFrom(ip, d.Port); model.Dialable(address) {
				targets = append(targets, Target{Address: address, Trust: Trust{Name: d.Name, CA: d.CA}})
			}
		}
	}
	return targets, unresolved
}

func (r *Addresses) follow(ctx context.Context, hosts []string) {
	discovery.FollowNames(ctx, dns.System, hosts, func(answers discovery.Answers, changed bool, _ error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, host := range hosts {
			if len(answers[host]) == 0 { // a name keeps the answer that it had before the list of hosts changed
				answers[host] = r.answers[host]
			}
		}
		r.answers = answers
		if changed {
			r.Changed()
		}
	})
}
