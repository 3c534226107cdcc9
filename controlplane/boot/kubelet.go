package boot

import (
	"net/netip"
	"slices"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/apivip/apivip/controlplane/config"
	"github.com/apivip/apivip/controlplane/disk"
)

// KubeletKubeconfigs are where kubeadm, others, k3s and RKE2 put kubelet's.
var KubeletKubeconfigs = []string{
	"/etc/kubernetes/kubelet.conf",
	"/var/lib/kubelet/kubeconfig",
	"/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
	"/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
}

// KubeletNeeds returns the kubeconfig by which kubelet depends on one of these
// VIPs, or nothing. A kubelet that is stopped, or between two dials, has no
// socket to show for it.
func (h Host) KubeletNeeds(vips []netip.AddrPort) (kubeconfig string) {
	for _, name := range KubeletKubeconfigs {
		content, err := disk.ReadIn(h.Root, name)
		if err != nil {
			continue
		}
		file, err := clientcmd.Load(content)
		if err != nil {
			continue
		}
		for _, cluster := range file.Clusters {
			server, _ := config.ParseSeed(cluster.Server) // what is no seed is no VIP
			if slices.ContainsFunc(vips, func(vip netip.AddrPort) bool {
				sameHost := server.Host == vip.Addr().String() || server.Host == "localhost" && vip.Addr().IsLoopback()
				return sameHost && server.Port == vip.Port()
			}) {
				return name
			}
		}
	}
	return ""
}
