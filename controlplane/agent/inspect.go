package agent

import (
	"context"

	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/cluster/endpoint"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/model"
)

// inspector looks at the addresses that kubelet and kube-proxy dial. The core orders one inspection at a time.
type inspector struct{ endpoint.Inspector }

func (in *inspector) inspect(ctx context.Context, task model.Inspect) model.Inspected {
	found := model.Inspected{Endpoints: endpoint.Uninspected(task.Targets), Partial: task.Partial, Settled: true}
	if !task.ListOnly {
		found.Endpoints, found.Settled = in.Inspect(ctx, task.Targets, task.Backends)
	}
	listeners := listListeners()
	for i := range found.Endpoints {
		e := &found.Endpoints[i]
		present := presenceOf(e.Address, listeners)
		e.Here, e.Listens = present.Here, present.Listens
	}
	return found
}

func (in *inspector) checkSilence(ctx context.Context, task model.CheckSilence) (checked model.SilenceChecked) {
	for _, target := range task.Targets {
		if in.IsSilent(ctx, target) {
			checked.Silent = append(checked.Silent, target.Address)
		}
	}
	return checked
}

func resolveServers(ctx context.Context, task model.ResolveServers, send func(model.Event)) {
	discovery.FollowNames(ctx, dns.System, task.Hosts, func(answers discovery.Answers, changed bool, _ error) {
		if changed {
			send(model.ServersResolved{Addresses: answers})
		}
	})
}
