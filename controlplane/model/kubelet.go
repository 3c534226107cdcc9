package model

import "slices"

// KubeletCluster is the cluster that kubelet's kubeconfig names. The zero value means that it is not known.
type KubeletCluster struct {
	Kubeconfig string   // the file's path on the host; empty if it is elsewhere, or only for bootstrap
	Server     string   // as host:port
	Keys       []string // a digest of the public key of each of its CAs
}

// Equal reports whether both name the same file, server and keys.
func (m KubeletCluster) Equal(other KubeletCluster) bool {
	return m.Kubeconfig == other.Kubeconfig && m.Server == other.Server && slices.Equal(m.Keys, other.Keys)
}
