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
	return Survey{known: memory.VIPs, inUse: model.Served(inherited), kubeletCgroup: memory.KubeletCgroup, cluster: memory.Cluster}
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

// Apply tells each route what the survey found at its VIP, and empties the routes that have
// to stand aside. It changes the routes in place.
func (v *Survey) Apply(routes []model.Route, settings model.Settings) (warnings []model.Warning) {
	var taken []netip.AddrPort
	for i := range routes {
		route := &routes[i]
		k, adopted, why := v.find(route.VIP), isAdopted(*route), ""
		// kube-proxy in IPVS mode puts the Service address on every machine.
		held := k.Held && !adopted && route.Kind != model.ServiceVIP && !settings.ShadowListeners
		if !adopted {
			route.Works, route.Needed = k.Works, k.Needed
			route.Shadows = settings.ShadowListeners || k.Needed && !held
			route.EveryPod = settings.ServiceScope == model.ScopeEveryPod
		}
		if held && route.VIP.Addr().IsLoopback() {
			why, taken = "another program listens there", append(taken, route.VIP)
		} else if held {
			why = "this machine holds the address"
		}
		// After the node has left, an address may mean another cluster next. A VIP that kubelet
		// dialled stays: if its file was deleted only to be renewed, kubelet will need it.
		if v.left && (!k.Needed || adopted) {
			why = "kubelet's kubeconfig is deleted"
		}
		if why != "" {
			route.Node, route.Pods, route.Distant, route.Waits = nil, nil, nil, why
		}
	}
	v.inUse = model.Served(routes)

	if v.left {
		warnings = append(warnings, model.NewWarning(problem.KubeletLeft,
			fmt.Sprintf("kubelet's %s is deleted, so this node has left its cluster, and its dials are no longer steered", v.cluster.Kubeconfig)))
	}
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
