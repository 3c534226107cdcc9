package decide

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// OwnVIPs returns the addresses that a kubelet may be unable to use without apivip. They are
// the configured VIPs, except those on loopback that another program serves.
func OwnVIPs(settings model.Settings, memory model.Memory) []netip.AddrPort {
	return filter(settings.Recalling(memory).VIPs(memory.Service), func(vip netip.AddrPort) bool {
		held := slices.ContainsFunc(memory.VIPs, func(k model.KnownVIP) bool { return k.Address == vip && k.Held })
		return !held || !vip.Addr().IsLoopback() || settings.ShadowListeners
	})
}

// Rejoined reports whether kubelet's kubeconfig now names another cluster than the one that is
// remembered. A server that was never seen before is enough, which catches a cluster with the
// same keys. If that server answers, a wrong yes costs little, as the agent starts again from it.
//
// A kubelet that dials one of OwnVIPs has no other way to its cluster, so the answer is then no.
func Rejoined(memory model.Memory, now model.KubeletCluster, dialsVIP bool) bool {
	before := memory.Cluster
	if before.Server == "" || now.Server == "" || dialsVIP {
		return false
	}
	if OtherKeys(before.Keys, now.Keys) {
		return true
	}
	address, _ := netip.ParseAddrPort(now.Server) // a name matches no address
	known := slices.ContainsFunc(memory.Backends, func(r model.Remembered) bool { return r.Address == address && !r.Foreign && !r.Outsider }) ||
		slices.ContainsFunc(memory.Endpoints, func(k model.KnownEndpoint) bool { return k.Address == address && k.Adopted })
	return now.Server != before.Server && !known
}

// OtherKeys reports whether two bundles of CAs have no key in common. During a rotation,
// a bundle has both the old key and the new.
func OtherKeys(a, b []string) bool {
	return len(a) > 0 && len(b) > 0 && !slices.ContainsFunc(a, func(key string) bool { return slices.Contains(b, key) })
}

// NextCluster returns what to remember after a reading of kubelet's kubeconfig in the same cluster.
// A VIP says nothing about the cluster, so the server from before `apivip kubeconfig` is kept.
func NextCluster(before, now model.KubeletCluster, dialsVIP bool) model.KubeletCluster {
	if now.Server == "" {
		return before
	}
	if len(now.Keys) == 0 {
		now.Keys = before.Keys
	}
	if dialsVIP {
		now.Server = cmp.Or(before.Server, now.Server)
	}
	return now
}

// AfterReboot returns what is known of the VIPs' addresses at boot, when none can be tried.
func AfterReboot(memory model.Memory, left bool) model.Surveyed {
	survey := model.Surveyed{KubeletCgroup: memory.KubeletCgroup, Cluster: memory.Cluster, Left: left}
	for _, k := range memory.VIPs {
		// kube-proxy's rules are gone, and a kubelet that dials the Service address could not bring them back.
		dead := k.Needed && slices.Contains(memory.Service, k.Address)
		// Whatever held an address may not come back. If it does, the kernel gives way to it.
		held := k.Held && k.Address.Addr().IsLoopback()
		survey.VIPs = append(survey.VIPs, model.SeenVIP{Address: k.Address, Works: k.Works && !dead, Kubelet: k.Needed && !held})
	}
	return survey
}
