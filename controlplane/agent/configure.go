package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// followConfig hands each new config to the core, and then to the adapters that depend on it.
func (a *agent) followConfig(ctx context.Context, reloader *config.Reloader, credentials *client.Credentials) {
	server := a.serverSeed(credentials)
	followSeeds := func(seeds []config.Seed) (stop func()) {
		resolver := discovery.Seeds{Resolve: dns.System, Send: a.inbox.send, Warn: a.warnings.Warn}
		return discovery.Background(ctx, func(ctx context.Context) {
			if len(seeds) == 0 {
				seeds = a.kubeletSeed(ctx, server)
			}
			resolver.Run(ctx, slices.Concat(server, seeds))
		})
	}

	first := *a.latest.Load().config
	stopSeeds, stopNames := followSeeds(first.Seeds), a.followNames(ctx, first.Settings.NamedVIPs)
	services := newServices(a.cluster())
	services.follow(ctx, first.Settings.Pools())
	reloader.Follow(ctx, first, func(cfg config.Config) {
		before := a.latest.Load()
		_, err := a.inbox.request(message{event: configured(cfg, before.Memory), config: &cfg})
		if err != nil {
			return // the agent is stopping
		}
		old := before.config
		if !slices.Equal(cfg.Seeds, old.Seeds) {
			stopSeeds()
			stopSeeds = followSeeds(cfg.Seeds)
		}
		if !slices.Equal(cfg.Settings.NamedVIPs, old.Settings.NamedVIPs) {
			stopNames()
			stopNames = a.followNames(ctx, cfg.Settings.NamedVIPs)
		}
		services.follow(ctx, cfg.Settings.Pools())
		if a.etcd != nil {
			a.etcd.Configure(cfg.Etcd)
		}
		a.hooks.recheck()
		a.Log.Info("a new config is in force", "mode", cfg.Settings.Mode)
	})
	stopSeeds()
	stopNames()
	services.follow(ctx, nil)
}

// configured returns the event that tells the core of a new config.
func configured(cfg config.Config, memory model.Memory) model.Configured {
	answers := newAnswers(cfg.Settings.NamedVIPs, memory.Answers)
	memory.Answers = slices.Concat(memory.Answers, answers)
	return model.Configured{Settings: cfg.Settings, Answers: answers, Commands: cfg.Rebalance, VIPs: surveyVIPs(cfg.Settings, memory)}
}

func (a *agent) cluster() discovery.Cluster {
	return discovery.Cluster{Conn: a.sources, Send: a.inbox.send, Warn: a.warnings.Warn}
}

// serverSeed returns the server that came with the credentials, if it can be a seed.
func (a *agent) serverSeed(credentials *client.Credentials) []config.Seed {
	server, err := config.ParseSeed(credentials.Server())
	if err != nil {
		a.warnings.Warn(problem.SeedUnusable, fmt.Errorf("the kubeconfig's server %q %w", credentials.Server(), err))
		return nil
	}
	return []config.Seed{server}
}

// kubeletSeed returns kubelet's server if the agent's own server accepts no connection. In a pod
// the agent's server is the Service address, which leads nowhere without kube-proxy.
func (a *agent) kubeletSeed(ctx context.Context, own []config.Seed) []config.Seed {
	dials := kubelet.Find(a.HostRoot, a.sockets.cgroup()).Endpoint()
	if dials.Port == 0 || slices.ContainsFunc(own, func(server config.Seed) bool { return a.answers(ctx, server.String()) }) {
		return nil
	}
	return []config.Seed{{Host: dials.Host, Port: dials.Port}}
}

// answers reports whether an address takes a connection past the hooks.
func (a *agent) answers(ctx context.Context, address string) bool {
	conn, err := a.direct.DialContext(ctx, "tcp", address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// followNames sends the addresses of the extra VIPs that have a DNS name.
func (a *agent) followNames(ctx context.Context, vips []model.NamedVIP) (stop func()) {
	var hosts []string
	for _, vip := range vips {
		hosts = append(hosts, vip.Host)
	}
	hosts = slices.Compact(slices.Sorted(slices.Values(hosts)))
	return discovery.Background(ctx, func(ctx context.Context) {
		discovery.FollowNames(ctx, dns.System, hosts, func(answers discovery.Answers, changed bool, failure error) {
			a.warnings.Warn(problem.VIPUnresolved, failure)
			var event model.Resolved
			for _, host := range hosts {
				ips := answers[host]
				for _, ip := range ips[:min(len(ips), model.MaxVIPs)] {
					event.Answers = append(event.Answers, model.Answer{Host: host, Address: ip})
				}
			}
			if changed && len(event.Answers) > 0 {
				a.inbox.send(event)
			}
		})
	})
}
