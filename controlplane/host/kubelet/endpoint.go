package kubelet

import (
	"cmp"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

// Endpoint is where a client dials the apiserver, and how it verifies what answers.
// The zero value is none.
type Endpoint struct {
	Host string
	Port uint16
	Name string
	CA   string // in PEM; empty if it has none of its own
}

// Endpoint returns the one in the surest kubeconfig that can be read.
func (k Kubelet) Endpoint() Endpoint {
	for _, c := range k.Kubeconfigs {
		if cluster, err := c.cluster(); err == nil {
			return c.endpointOf(cluster)
		}
	}
	return Endpoint{}
}

// EndpointAt returns that of a client which has this server and the cluster's CA.
func EndpointAt(server string) Endpoint {
	host, port := splitServer(server)
	return Endpoint{Host: host, Port: port, Name: host}
}

func (c Kubeconfig) endpointOf(cluster *api.Cluster) Endpoint {
	ca := cluster.CertificateAuthorityData
	if len(ca) == 0 && cluster.CertificateAuthority != "" {
		ca, _ = safefile.ReadIn(c.Root, api.ResolvePath(cluster.CertificateAuthority, filepath.Dir(c.Path))) // kubelet would not start either
	}
	e := EndpointAt(cluster.Server)
	e.Name, e.CA = cmp.Or(cluster.TLSServerName, e.Host), string(ca)
	return e
}
