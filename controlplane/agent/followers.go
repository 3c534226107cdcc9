package agent

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// These tasks follow what the config names, for as long as it names it.
type (
	followSeeds   []config.Seed
	followNames   []model.NamedVIP
	followService model.Pool
)

// followersOf keys each job by what it follows, so a new config restarts only those that it changes.
func followersOf(cfg *config.Config) []model.Job {
	jobs := []model.Job{
		{Key: fmt.Sprintf("seeds %v", cfg.Seeds), Task: followSeeds(cfg.Seeds)},
		{Key: fmt.Sprintf("names %#v", cfg.Settings.NamedVIPs), Task: followNames(cfg.Settings.NamedVIPs)},
	}
	for _, pool := range cfg.Settings.Pools() {
		if pool.Service != "" {
			jobs = append(jobs, model.Job{Key: pool, Task: followService(pool)})
		}
	}
	return jobs
}

// followers resolves the DNS names of the seeds and of the extra VIPs.
type followers struct {
	server string // from the agent's kubeconfig
	files  hostFiles
	direct *net.Dialer // past the hooks
	warn   model.Warner

	// A new job waits for the cancelled one, which might otherwise leave a warning that nothing clears.
	seedsJob, namesJob sync.Mutex
}

// seeds nominates the config's seeds, and the server that came with the credentials.
func (f *followers) seeds(ctx context.Context, seeds []config.Seed, send func(model.Event)) {
	f.seedsJob.Lock()
	defer f.seedsJob.Unlock()
	var own []config.Seed
	server, err := config.ParseSeed(f.server)
	if err != nil {
		f.warn(problem.SeedUnusable, fmt.Errorf("the kubeconfig's server %q %w", f.server, err))
	} else {
		own = append(own, server)
	}
	if len(seeds) == 0 {
		seeds = f.kubeletSeed(ctx, own)
	}
	discovery.Seeds{Resolve: dns.System, Send: send, Warn: f.warn}.Run(ctx, slices.Concat(own, seeds))
}

// kubeletSeed returns kubelet's server if the agent's own server accepts no connection. In a pod
// the agent's server is the Service address, which leads nowhere without kube-proxy.
func (f *followers) kubeletSeed(ctx context.Context, own []config.Seed) []config.Seed {
	dials := kubelet.Find(f.files.root, f.files.sockets.cgroup()).Endpoint()
	if dials.Port == 0 || slices.ContainsFunc(own, func(server config.Seed) bool { return f.answers(ctx, server.String()) }) {
		return nil
	}
	return []config.Seed{{Host: dials.Host, Port: dials.Port}}
}

// answers reports whether an address takes a connection past the hooks.
func (f *followers) answers(ctx context.Context, address string) bool {
	conn, err := f.direct.DialContext(ctx, "tcp", address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// names sends the addresses of the extra VIPs that have a DNS name.
func (f *followers) names(ctx context.Context, vips []model.NamedVIP, send func(model.Event)) {
	f.namesJob.Lock()
	defer f.namesJob.Unlock()
	var hosts []string
	for _, vip := range vips {
		hosts = append(hosts, vip.Host)
	}
	hosts = slices.Compact(slices.Sorted(slices.Values(hosts)))
	discovery.FollowNames(ctx, dns.System, hosts, func(answers discovery.Answers, changed bool, failure error) {
		f.warn(problem.VIPUnresolved, failure)
		var event model.Resolved
		for _, host := range hosts {
			ips := answers[host]
			for _, ip := range ips[:min(len(ips), model.MaxVIPs)] {
				event.Answers = append(event.Answers, model.Answer{Host: host, Address: ip})
			}
		}
		if changed && len(event.Answers) > 0 {
			send(event)
		}
	})
}
