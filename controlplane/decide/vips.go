package decide

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// vips is what is known of the VIPs' addresses themselves: who else serves them,
// and whether kubelet needs them. It decides when a VIP stands aside.
type vips struct {
	known         []model.KnownVIP
	inUse         []netip.AddrPort // those that the kernel has been steering
	kubeletCgroup string
	cluster       model.KubeletCluster
	left          bool // the node has been reset, and has not joined a cluster since
}

func newVIPs(start Start) vips {
	v := vips{known: start.Memory.VIPs, kubeletCgroup: start.Memory.KubeletCgroup, cluster: start.Memory.Cluster}
	v.noteInUse(start.Inherited)
	return v
}

func (v *vips) noteInUse(routes []model.Route) {
	v.inUse = v.inUse[:0]
	for _, route := range routes {
		if len(route.Node) > 0 {
			v.inUse = append(v.inUse, route.VIP)
		}
	}
}

func (v *vips) find(address netip.AddrPort) model.KnownVIP {
	if i := slices.IndexFunc(v.known, func(k model.KnownVIP) bool { return k.Address == address }); i >= 0 {
		return v.known[i]
	}
	return model.KnownVIP{Address: address}
}

// surveyed replaces what is known. A survey covers every VIP in use, so one that it lacks is gone.
func (v *vips) surveyed(e model.Surveyed) {
	var known []model.KnownVIP
	for _, seen := range e.VIPs {
		k := v.find(seen.Address)
		k.Works, k.Needed = seen.Works, seen.Kubelet
		if seen.Address.Addr().IsLoopback() {
			// A program that comes later must not cut kubelet off.
			k.Held = seen.Listens && (k.Held || !k.Needed || !slices.Contains(v.inUse, k.Address))
		} else {
			// keepalived and kube-vip check themselves through a floating address, and have
			// to see it fail when the program behind it has stopped.
			k.Held = seen.Here && (seen.Listens || k.Held)
		}
		known = append(known, k)
	}
	v.known, v.kubeletCgroup, v.cluster, v.left = known, e.KubeletCgroup, e.Cluster, e.Left
}

// apply tells each route what the survey found at its VIP, and empties those whose
// address another program holds.
func (v *vips) apply(plan *model.Plan, settings model.Settings) {
	plan.Memory.VIPs, plan.Memory.KubeletCgroup, plan.Memory.Cluster = v.known, v.kubeletCgroup, v.cluster
	var taken []netip.AddrPort
	for i := range plan.Routes {
		route := &plan.Routes[i]
		if isAdopted(*route) {
			continue
		}
		k := v.find(route.VIP)
		// kube-proxy in IPVS mode puts the Service address on every machine.
		waits := k.Held && route.Kind != model.ServiceVIP && !settings.ShadowListeners
		route.Works, route.Needed = k.Works, k.Needed
		route.Shadows = settings.ShadowListeners || k.Needed && !waits
		route.EveryPod = settings.ServiceScope == model.ScopeEveryPod
		if !waits {
			continue
		}
		route.Node, route.Pods, route.Distant, route.Waits = nil, nil, nil, "this machine holds the address"
		if route.VIP.Addr().IsLoopback() {
			route.Waits, taken = "another program listens there", append(taken, route.VIP)
		}
	}
	if v.left {
		v.standAside(plan)
	}
	v.noteInUse(plan.Routes)

	// That a floating address is somewhere is no fault, so it gives no warning.
	if len(taken) > 0 {
		plan.Warnings = append(plan.Warnings, model.NewWarning(problem.VIPTaken,
			fmt.Sprintf("another program listens on %v, so apivip leaves dials to that address alone", taken)))
	}
}

// standAside empties the routes, since their addresses may mean another cluster next. A VIP
// that kubelet dialled stays: if its file was deleted only to be renewed, kubelet will need it.
func (v *vips) standAside(plan *model.Plan) {
	for i := range plan.Routes {
		if route := &plan.Routes[i]; !v.find(route.VIP).Needed || isAdopted(*route) {
			route.Node, route.Pods, route.Distant, route.Waits = nil, nil, nil, "kubelet's kubeconfig is deleted"
		}
	}
	plan.Warnings = append(plan.Warnings, model.NewWarning(problem.KubeletLeft,
		fmt.Sprintf("kubelet's %s is deleted, so this node has left its cluster, and its dials are no longer steered", v.cluster.Kubeconfig)))
}
