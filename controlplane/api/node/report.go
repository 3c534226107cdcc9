package node

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

// View is where the VIPs lead and how the backends are doing. The agent takes it from its
// plan, offline status from the kernel, and doctor from its own probes.
type View struct {
	Mode      model.Mode
	Routes    []model.Route
	Adoptions []model.Adoption
	Backends  []model.Backend // the apiservers
	Extras    []ExtraBackend

	// DryRun says that the routes are only a plan, and are not in the kernel.
	DryRun bool
	// WallTime converts the time of a backend's last change. It is nil if those times are unknown.
	WallTime func(model.Instant) time.Time
}

// ExtraBackend is a backend of an extra VIP that does not lead to the apiserver.
type ExtraBackend struct {
	VIP netip.AddrPort
	model.Backend
}

// Traffic is how the node's clients reach the backends.
type Traffic struct {
	Counts      sockets.Counts
	Unprotected []model.Client
	Dials       maps.SocketCounters
}

// ViewOf returns the view of an agent that has this plan.
func ViewOf(plan *model.Plan, settings model.Settings, wallTime func(model.Instant) time.Time) View {
	v := View{
		Mode: plan.Mode, Routes: plan.Routes, Adoptions: plan.Adoptions, Backends: plan.Backends,
		DryRun: plan.Mode == model.Observe, WallTime: wallTime,
	}
	for _, vip := range settings.PooledVIPs {
		for _, b := range plan.Extras {
			if b.Pool == vip.Pool {
				v.Extras = append(v.Extras, ExtraBackend{vip.Address, b})
			}
		}
	}
	return v
}

// CensusOf lists the connections to a view's apiservers, whether they go through a VIP or not.
func (s *Snapshot) CensusOf(v View) (sockets.Census, error) {
	var apiservers, vips []netip.AddrPort
	for _, b := range v.Backends {
		apiservers = append(apiservers, b.Address)
	}
	for _, route := range v.Routes {
		if route.Pool == 0 && len(route.Node) > 0 {
			vips = append(vips, route.VIP)
		}
	}
	return s.Census(apiservers, slices.Concat(apiservers, vips))
}

// Traffic summarises a census. A process that listens at a known load balancer's address, or at
// one of the further addresses, is taken to be that load balancer.
func (v View) Traffic(census sockets.Census, balancers ...netip.AddrPort) Traffic {
	balancers = slices.Clone(balancers)
	for _, adoption := range v.Adoptions {
		balancers = append(balancers, adoption.Address)
	}
	for _, route := range v.Routes {
		if route.Kind == model.AdoptedVIP || route.Waits != "" {
			balancers = append(balancers, route.VIP)
		}
	}
	return Traffic{Counts: census.Counts, Unprotected: census.Unprotected(balancers...)}
}

// Report builds the status report, without the fields that only a running agent knows. It does no I/O.
func (v View) Report(traffic Traffic) status.Report {
	report := status.Report{Mode: v.Mode, VIPs: status.VIPsOf(v.Routes), Endpoints: status.EndpointsOf(v.Adoptions)}
	if v.DryRun {
		report.MarkObserved()
	}
	otherVIPs := model.Settings{}.VIPsNotOf(model.Pool{}, v.Routes)
	for _, b := range v.Backends {
		connections := traffic.Counts.To(b.Address, otherVIPs...)
		report.Backends = append(report.Backends, v.describe(b, connections))
	}
	for _, b := range v.Extras {
		connections := traffic.Counts[sockets.Path{VIP: b.VIP, Backend: b.Address}]
		report.ExtraBackends = append(report.ExtraBackends, status.ExtraBackend{VIP: b.VIP, Backend: v.describe(b.Backend, connections)})
	}
	report.LeftAlone = status.LeftAloneOf(traffic.Dials.Outcomes)
	report.SetBypassing(traffic.Unprotected)
	return report
}

func (v View) describe(b model.Backend, connections int) status.Backend {
	described := status.Backend{
		Address: b.Address, Node: b.Node, State: b.State, Reason: b.Reason, Foreign: b.Foreign,
		Sources: b.Sources, Connections: connections,
	}
	if v.WallTime != nil {
		described.Since = v.WallTime(b.Since)
	}
	return described
}
