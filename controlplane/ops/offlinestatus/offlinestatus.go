// Package offlinestatus makes a node's status report when no agent runs, from the
// pinned maps and the state directory.
package offlinestatus

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
)

// Report tells what the kernel is doing by itself. The error is os.ErrNotExist
// if nothing is pinned.
func Report(dirs locate.Dirs) (status.Report, error) {
	dirs = dirs.Resolve()
	m, err := loader.Inspect(dirs.BPFFS)
	if err != nil {
		return status.Report{}, err
	}
	defer m.Close()
	routes, err := routes.Routes(m)
	if err != nil {
		return status.Report{}, err
	}
	// What follows only adds detail, and is best given as far as it goes.
	cfg, configErr := config.Stored(dirs.StateDir)
	_, memory, stateErr := state.Open(dirs.StateDir)

	report := status.Report{
		Mode:   cfg.Settings.Mode,
		Reason: "no agent answers, and this is what the kernel holds",
		VIPs:   status.VIPsOf(routes),
	}
	if err := errors.Join(configErr, stateErr); err != nil {
		report.Warnings = []model.Warning{{Code: "state-unreadable", Message: err.Error(), Remedy: "check the disk, and start the agent, which writes its files again"}}
	}
	var routed, vips, apiservers []netip.AddrPort
	for _, route := range routes {
		if route.Pool == 0 {
			if routed = append(routed, route.Node...); len(route.Node) > 0 {
				vips = append(vips, route.VIP)
			}
			continue
		}
		for _, b := range backendsOf(route.Node, nil) {
			report.ExtraBackends = append(report.ExtraBackends, status.ExtraBackend{VIP: route.VIP, Backend: b})
		}
	}
	report.Backends = backendsOf(routed, memory.Backends)
	for _, b := range report.Backends {
		apiservers = append(apiservers, b.Address)
	}

	census, _ := sockets.Node{Maps: m, Cgroup: dirs.Cgroup, Pins: dirs.BPFFS}.Census(apiservers, slices.Concat(apiservers, vips))
	otherVIPs := cfg.Settings.Recalling(memory).VIPsNotOf(model.Pool{}, routes)
	for i, b := range report.Backends {
		report.Backends[i].Connections = census.Counts.Of(sockets.Target{Backend: b.Address, Spare: otherVIPs})
	}
	for i, b := range report.ExtraBackends {
		report.ExtraBackends[i].Connections = census.Counts[sockets.Path{VIP: b.VIP, Backend: b.Address}]
	}
	counts, _ := m.SocketCounters()
	report.LeftAlone = status.LeftAloneOf(counts)
	report.SetBypassing(census.Unprotected(report.Balancers()...))
	return report, nil
}

func backendsOf(routed []netip.AddrPort, remembered []model.Remembered) []status.Backend {
	all := slices.Clone(routed)
	for _, r := range remembered {
		all = append(all, r.Address)
	}
	slices.SortFunc(all, netip.AddrPort.Compare)

	var backends []status.Backend
	for _, address := range slices.Compact(all) {
		b := status.Backend{Address: address, State: model.Standby, Reason: "remembered, and not in the map"}
		if slices.Contains(routed, address) {
			b.State, b.Reason = model.Active, "in the map; nothing probes it"
		}
		if i := slices.IndexFunc(remembered, func(r model.Remembered) bool { return r.Address == address }); i >= 0 {
			b.Node, b.Sources = remembered[i].Node, []model.Source{model.SourceState}
			if remembered[i].Removed && b.State != model.Active {
				b.State, b.Reason = model.Removed, "its etcd member was removed"
			}
			if remembered[i].Outsider {
				b.State, b.Foreign, b.Reason = model.Down, true, "not of this cluster: it showed the agent other live data"
			}
		}
		backends = append(backends, b)
	}
	return backends
}
