package checks

import (
	"slices"

	"k8s.io/client-go/kubernetes"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/vm/guest"
	"github.com/apivip/apivip/test/vm/rig"
)

// InLab is a Cluster in the lab.
type InLab struct {
	Rig   *rig.Cluster
	Guest *guest.Guest // the worker

	joined []Server // the guests among the servers
}

// Servers has the lab's own first and last.
func (c *InLab) Servers() (servers []Server) {
	for _, s := range c.Rig.Servers {
		servers = append(servers, Server{Node: s.Name, Address: s.Backend()})
	}
	return slices.Insert(servers, 1, c.joined...)
}

// Worker is for Cluster.
func (c *InLab) Worker() Node { return c.Guest }

// API is for Cluster.
func (c *InLab) API() kubernetes.Interface { return c.Rig.Last.Admin() }

// Kubectl is for Cluster.
func (c *InLab) Kubectl(args ...string) (string, error) {
	return c.Rig.Shell.Run(`kubectl --request-timeout=1m "$@"`, args...)
}

// Helm is for Cluster.
func (c *InLab) Helm(args ...string) (string, error) { return c.Rig.Shell.Run(`helm "$@"`, args...) }

// RemoveMember first moves etcd's leader, as an election would fail the checks' own requests.
func (c *InLab) RemoveMember(s Server) {
	c.Rig.MoveLeader(c.Rig.Last)
	c.server(s).RemoveMember()
}

// Kill is for Cluster.
func (c *InLab) Kill(s Server) { c.server(s).APIServer.Kill() }

func (c *InLab) server(s Server) *lab.Server {
	return c.Rig.Servers[slices.Index(c.Rig.Backends(), s.Address)]
}
