package kubelet

import (
	"crypto/sha256"
	"fmt"
	"net"
	"strconv"

	"k8s.io/client-go/util/cert"

	"github.com/apivip/apivip/controlplane/model"
)

// Endpoint is where a client dials the apiserver, and how it verifies what answers.
// The zero value is none.
type Endpoint struct {
	Host string
	Port uint16
	Name string
	CA   string // in PEM; empty if the client has no CA of its own
}

// Endpoint returns the endpoint in the most likely kubeconfig, or none if that file cannot be read.
func (k Kubelet) Endpoint() Endpoint { return k.surest().endpoint }

func (k Kubelet) surest() Kubeconfig {
	if len(k.Kubeconfigs) == 0 {
		return Kubeconfig{}
	}
	return k.Kubeconfigs[0]
}

// Cluster returns the cluster that the most likely kubeconfig names. It is the zero value if none can be read.
func (k Kubelet) Cluster() (m model.KubeletCluster) {
	c := k.surest()
	if c.cluster == nil {
		return m
	}
	m.Server = net.JoinHostPort(c.endpoint.Host, strconv.Itoa(int(c.endpoint.Port)))
	if c.Root == k.hostRoot && !c.Bootstrap {
		m.Kubeconfig = c.Path
	}
	authorities, _ := cert.ParseCertsPEM([]byte(c.endpoint.CA)) // it may name none
	for _, authority := range authorities {
		m.Keys = append(m.Keys, fmt.Sprintf("sha256:%x", sha256.Sum256(authority.RawSubjectPublicKeyInfo)))
	}
	return m
}

// EndpointAt returns the endpoint of a client that has this server and uses the cluster's CA.
func EndpointAt(server string) Endpoint {
	host, port := splitServer(server)
	return Endpoint{Host: host, Port: port, Name: host}
}
