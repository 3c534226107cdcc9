// Package checks installs apivip on clusters with a real kubelet, breaks them, and removes it again.
// For Run, the QEMU, kind and Vagrant tests differ only in the Cluster that they bring.
package checks

import (
	"net/netip"

	"k8s.io/client-go/kubernetes"
)

// Cluster has three servers with stacked etcd, one worker and no kube-proxy. The
// checks ruin the first server, so all else must go through the last.
//
// The worker has systemd, containerd, bpftool and ss. Its kubelet's kubeconfig is
// where kubeadm puts it.
type Cluster interface {
	Servers() []Server
	Worker() Node

	API() kubernetes.Interface
	Kubectl(args ...string) (string, error)
	// Helm returns all that it printed, which includes the logs of hooks.
	Helm(args ...string) (string, error)

	// RemoveMember takes a server out of etcd, and tells its apiserver nothing.
	RemoveMember(Server)
	// Kill ends a server's apiserver for good.
	Kill(Server)
}

// Node is a machine with a kubelet.
type Node interface {
	String() string // its name
	// Run runs a script as root with sh -e, and returns its standard output.
	Run(script string) (string, error)
	// PowerOff gives it no time to shut down.
	PowerOff()
	// PowerOn returns once Run works again.
	PowerOn()
}

// Server is a control-plane machine.
type Server struct {
	Node    string
	Address netip.AddrPort // of its apiserver
}
