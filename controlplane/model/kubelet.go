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

// ReadKubelet finds kubelet, reads its files and sends KubeletRead. It then
// goes on until one of those files changes, and sends KubeletChanged.
type ReadKubelet struct {
	Known KubeletRead // the answer keeps this wherever the files say nothing
}

// KubeletChanged ends a ReadKubelet.
type KubeletChanged struct{}

// KubeletRead is what is known from kubelet's files.
type KubeletRead struct {
	Cgroup  string
	Cluster KubeletCluster
	Left    bool             // its kubeconfig is deleted, as by `kubeadm reset`
	VIPs    []netip.AddrPort // the VIPs that its kubeconfigs name
	Server  DaemonServer
	Need    BootNeed
}

// BootNeed says whether kubelet needs apivip to reach its cluster after a reboot.
type BootNeed int

// The needs.
const (
	NeedUnknown BootNeed = iota // kubelet's files are missing or cannot be read
	NeedsVIP
	NeedsNothing
)

// Install adds or removes the boot unit, as kubelet needs it. Installed answers it.
type Install struct {
	Binary bool // first put this binary on the host
}

// Installed is the answer to an Install.
type Installed struct {
	Binary bool // this binary is on the host
	Failed bool // the host lacks something that kubelet needs to boot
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
