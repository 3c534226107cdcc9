// Package vips decides which addresses are steered.
//
// Names turns the configured DNS names into addresses. Adoption adds the addresses that the node's
// daemons already dial. Survey has a VIP stand aside while another program serves its address.
package vips

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// Survey is what is known of the VIPs' addresses themselves: who else serves them,
// and whether kubelet needs them.
type Survey struct {
	known         []model.KnownVIP
	inUse         []netip.AddrPort // those that the kernel has been steering
	kubeletCgroup string
	cluster       model.KubeletCluster
	left          bool // the node has been reset, and has not joined a cluster since
}

// NewSurvey starts from the state file, and from the routes that an earlier agent left in the kernel.
func NewSurvey(memory model.Memory, inherited []model.Route) Survey {
	v := Survey{known: memory.VIPs, kubeletCgroup: memory.KubeletCgroup, cluster: memory.Cluster}
	v.noteInUse(inherited)
	return v
}

func (v *Survey) noteInUse(routes []model.Route) {
	v.inUse = v.inUse[:0]
	for _, route := range routes {
		if len(route.Node) > 0 {
			v.inUse = append(v.inUse, route.VIP)
		}
	}
}

func (v *Survey) find(address netip.AddrPort) model.KnownVIP {
	if i := slices.IndexFunc(v.known, func(k model.KnownVIP) bool { return k.Address == address }); i >= 0 {
		return v.known[i]
	}
	return model.KnownVIP{Address: address}
}

// Surveyed replaces what is known. A survey covers every VIP in use, so a VIP that it lacks is gone.
func (v *Survey) Surveyed(e model.Surveyed) {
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

// Apply tells each route what the survey found at its VIP, and empties the routes whose
// address another program holds. It changes the routes in place.
func (v *Survey) Apply(routes []model.Route, settings model.Settings) (warnings []model.Warning) {
	var taken []netip.AddrPort
	for i := range routes {
		route := &routes[i]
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
		warnings = append(warnings, v.standAside(routes))
	}
	v.noteInUse(routes)

	// Only a loopback address gives a warning, since it is normal for a floating address to be on this machine.
	if len(taken) > 0 {
		warnings = append(warnings, model.NewWarning(problem.VIPTaken,
			fmt.Sprintf("another program listens on %v, so apivip leaves dials to that address alone", taken)))
	}
	return warnings
}

// Remember fills in the survey's part of the state file.
func (v *Survey) Remember(memory *model.Memory) {
	memory.VIPs, memory.KubeletCgroup, memory.Cluster = v.known, v.kubeletCgroup, v.cluster
}

// standAside empties the routes, since their addresses may mean another cluster next. A VIP
// that kubelet dialled stays: if its file was deleted only to be renewed, kubelet will need it.
func (v *Survey) standAside(routes []model.Route) model.Warning {
	for i := range routes {
		if route := &routes[i]; !v.find(route.VIP).Needed || isAdopted(*route) {
			route.Node, route.Pods, route.Distant, route.Waits = nil, nil, nil, "kubelet's kubeconfig is deleted"
		}
	}
	return model.NewWarning(problem.KubeletLeft,
		fmt.Sprintf("kubelet's %s is deleted, so this node has left its cluster, and its dials are no longer steered", v.cluster.Kubeconfig))
}
