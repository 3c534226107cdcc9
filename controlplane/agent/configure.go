package agent

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
)

// followConfig hands each new config to those whom it concerns.
func (a *agent) followConfig(ctx context.Context, reloader *config.Reloader, credentials *client.Credentials) {
	server := a.serverSeed(credentials)
	followSeeds := func(seeds []config.Seed) (stop func()) {
		resolver := discovery.Seeds{Resolve: net.DefaultResolver.LookupNetIP, Send: a.send, Warn: a.warnings.Warn}
		return discovery.Background(ctx, func(ctx context.Context) {
			if len(seeds) == 0 {
				seeds = a.kubeletSeed(ctx, server)
			}
			resolver.Run(ctx, slices.Concat(server, seeds))
		})
	}

	first := *a.config.Load()
	stopSeeds := followSeeds(first.Seeds)
	services := newServices(a.cluster())
	services.follow(ctx, first.Settings.Pools())
	reloader.Follow(ctx, first, func(cfg config.Config) {
		old := a.config.Swap(&cfg)
		a.survey.look()
		a.newVIPs.notify()
		a.send(model.Configured{Settings: cfg.Settings})
		if !slices.Equal(cfg.Seeds, old.Seeds) {
			stopSeeds()
			stopSeeds = followSeeds(cfg.Seeds)
		}
		services.follow(ctx, cfg.Settings.Pools())
		if a.etcd != nil {
			a.etcd.Configure(cfg.Etcd)
		}
		a.hooks.recheck()
		a.Log.Info("a new config is in force", "mode", cfg.Settings.Mode)
	})
	stopSeeds()
	services.follow(ctx, nil)
}

// serverSeed returns the server that came with the credentials, if it can be a seed.
func (a *agent) serverSeed(credentials *client.Credentials) []config.Seed {
	server, err := config.ParseSeed(credentials.Server())
	if err != nil {
		a.warnings.Warn("seed-unusable", fmt.Errorf("the kubeconfig's server %q %w", credentials.Server(), err),
			"name an apiserver in the kubeconfig, or under seeds in the config file")
		return nil
	}
	return []config.Seed{server}
}

// kubeletSeed returns kubelet's server, for an agent whose own takes no connection: in a
// pod that is the Service address, which leads nowhere without kube-proxy.
func (a *agent) kubeletSeed(ctx context.Context, own []config.Seed) []config.Seed {
	seed, err := config.ParseSeed(kubelet.Find(a.HostRoot, a.sockets().Cgroup).Server())
	if err != nil {
		return nil
	}
	dialer := net.Dialer{Timeout: dialTimeout, Control: a.routes.Bypass}
	for _, server := range own {
		if conn, err := dialer.DialContext(ctx, "tcp", server.String()); err == nil {
			conn.Close()
			return nil
		}
	}
	return []config.Seed{seed}
}
