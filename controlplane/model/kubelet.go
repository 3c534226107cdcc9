package model

import (
	"net/netip"
	"slices"
)

// KubeletCluster is the cluster that kubelet's kubeconfig names. The zero value means that it is not known.
type KubeletCluster struct {
	Kubeconfig string   `json:"kubeconfig,omitempty"` // the file's path on the host; empty if it is elsewhere, or only for bootstrap
	Server     string   `json:"server,omitempty"`     // as host:port
	Keys       []string `json:"caKeys,omitempty"`     // a digest of the public key of each of its CAs
}

// Equal reports whether both name the same file, server and keys.
func (m KubeletCluster) Equal(other KubeletCluster) bool {
	return m.Kubeconfig == other.Kubeconfig && m.Server == other.Server && slices.Equal(m.Keys, other.Keys)
}

// KubeletRead is what is known from kubelet's files. It is sent when that changes.
type KubeletRead struct {
	Cgroup  string
	Cluster KubeletCluster
	Left    bool             // its kubeconfig is deleted, as by `kubeadm reset`
	VIPs    []netip.AddrPort // the VIPs that its kubeconfigs name
	Server  DaemonServer
}

// DaemonServer is the server that kubelet or kube-proxy dials. The port is zero if there is none.
type DaemonServer struct {
	Host string
	Port uint16
	Name string // that the daemon verifies
	CA   string // in PEM; empty for the cluster's
}

// KubeProxyFound gives kube-proxy's server.
type KubeProxyFound struct{ Server DaemonServer }
