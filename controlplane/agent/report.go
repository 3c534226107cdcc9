package agent

import (
	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

func (a *agent) report() status.Report {
	census := a.connections()
	plan, settings := a.latest.Load(), a.settings()
	report := status.Report{
		Version:   a.Version,
		Node:      a.NodeName,
		Mode:      plan.Mode,
		Ready:     true,
		VIPs:      status.VIPsOf(plan.Routes),
		Endpoints: status.EndpointsOf(plan.Adoptions),
		Evictions: a.history.All(),
		Warnings:  a.warnings.All(),
	}
	if plan.Mode == model.Observe {
		report.MarkObserved()
	}
	counts, _ := a.pins.Maps().SocketCounters() // a scrape tells of its error
	report.LeftAlone = status.LeftAloneOf(counts)
	if err := a.ready(); err != nil {
		report.Ready, report.Reason = false, err.Error()
	}
	for _, vip := range settings.PooledVIPs {
		for _, b := range plan.Extras {
			if b.Pool == vip.Pool {
				count := census.Counts[sockets.Path{VIP: vip.Address, Backend: b.Address}]
				report.ExtraBackends = append(report.ExtraBackends, status.ExtraBackend{VIP: vip.Address, Backend: a.describe(b, count)})
			}
		}
	}
	otherVIPs := settings.VIPsNotOf(model.Pool{}, plan.Routes)
	for _, b := range plan.Backends {
		report.Backends = append(report.Backends, a.describe(b, census.Counts.Of(sockets.Target{Backend: b.Address, Spare: otherVIPs})))
	}
	report.SetBypassing(census.Unprotected(report.Balancers()...))
	return report
}

func (a *agent) describe(b model.Backend, connections int) status.Backend {
	return status.Backend{
		Address: b.Address, Node: b.Node, State: b.State, Reason: b.Reason, Foreign: b.Foreign,
		Since: a.wallTime(b.Since), Sources: b.Sources, Connections: connections,
	}
}
