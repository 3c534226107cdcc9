package uninstall

import (
	"context"
	"time"

	"github.com/apivip/apivip/controlplane/api/rootsocket"
	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/loader"
)

// HandBack asks the running agent to move kubelet and kube-proxy back to their load balancer, and waits
// for at most the given time. Run does not cut their connections, because only an agent knows when a
// cut would fail no request.
func HandBack(ctx context.Context, dirs locate.Dirs, wait time.Duration) error {
	return rootsocket.HandBack(ctx, dirs.Resolve().StateDir, wait)
}

// release ends the connections that would break without apivip. It ignores errors, because a
// connection that it cannot reach must not keep apivip on the node.
func (n installation) release() {
	m, err := loader.Inspect(n.BPFFS)
	if err != nil {
		return
	}
	defer m.Close()
	all, _ := routes.Routes(m)
	for _, route := range all {
		_ = m.DeleteVIP(route.VIP) // so that no redial is steered
	}
	n.releaseFlows(sockets.Node{Maps: m, Cgroup: n.Cgroup, Pins: n.BPFFS})
}

// releaseFlows resets the guests' flows that would hang without the packet path.
func (n installation) releaseFlows(connections sockets.Node) {
	table, err := loader.InspectFlows(n.BPFFS)
	if err != nil {
		return
	}
	defer table.Close()
	_ = table.SetExits(nil) // so that no redial gets a new flow
	flows, _ := table.All()
	_ = connections.Release(flows)
}
