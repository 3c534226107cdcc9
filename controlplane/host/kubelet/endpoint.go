package kubelet

import (
	"crypto/sha256"
	"fmt"
	"net"
	"strconv"

	"k8s.io/client-go/util/cert"

	"github.com/apivip/apivip/controlplane/model"
)

// Endpoint returns the endpoint in the most likely kubeconfig, or none if that file cannot be read.
func (k Kubelet) Endpoint() model.DaemonServer { return k.Likeliest().endpoint }

// Likeliest returns the kubeconfig that kubelet most likely uses, or the zero value.
func (k Kubelet) Likeliest() Kubeconfig {
	if len(k.Kubeconfigs) == 0 {
		return Kubeconfig{}
	}
	return k.Kubeconfigs[0]
}

// Cluster returns the cluster that the most likely kubeconfig names. It is the zero value if none can be read.
func (k Kubelet) Cluster() (m model.KubeletCluster) {
	c := k.Likeliest()
	if c.Cluster.Server == "" {
		return m
	}
	m.Server = net.JoinHostPort(c.endpoint.Host, strconv.Itoa(int(c.endpoint.Port)))
	if c.Root == k.hostRoot && !c.Bootstrap {
		m.Kubeconfig = c.Path
	}
	m.Keys = KeysOf([]byte(c.endpoint.CA))
	return m
}

// KeysOf returns a hash of each public key in a bundle of CAs.
func KeysOf(bundle []byte) (keys []string) {
	authorities, _ := cert.ParseCertsPEM(bundle) // it may have none
	for _, authority := range authorities {
		keys = append(keys, fmt.Sprintf("sha256:%x", sha256.Sum256(authority.RawSubjectPublicKeyInfo)))
	}
	return keys
}

// EndpointAt returns the endpoint of a client that has this server and uses the cluster's CA.
func EndpointAt(server string) model.DaemonServer {
	host, port := splitServer(server)
	return model.DaemonServer{Host: host, Port: port, Name: host}
}
