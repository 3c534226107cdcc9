package uninstall

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
)

const handBackWithin = 30 * time.Second

// release ends the connections that would be the worse for having been steered. What it
// cannot reach must not keep apivip on the node.
func (n node) release(ctx context.Context) {
	m, err := loader.Inspect(n.BPFFS)
	if err != nil {
		return
	}
	defer m.Close()
	var adopted []netip.AddrPort
	all, _ := routes.Routes(m)
	for _, route := range all {
		if _ = m.DeleteVIP(route.VIP); route.Kind == model.AdoptedVIP { // so that no redial is steered
			adopted = append(adopted, route.VIP)
		}
	}
	connections := sockets.Node{Maps: m, Cgroup: n.Cgroup, Pins: n.BPFFS}
	n.releaseFlows(connections)
	n.handBack(ctx, connections, adopted)
}

// releaseFlows resets those that would hang without the packet path.
func (n node) releaseFlows(connections sockets.Node) {
	table, err := loader.InspectFlows(n.BPFFS)
	if err != nil {
		return
	}
	defer table.Close()
	_ = table.SetExits(nil) // so that no redial gets a new flow
	flows, _ := table.All()
	_ = connections.Release(flows)
}

// handBack returns kubelet and kube-proxy to their balancer, if the cluster answers there. They
// would otherwise stay on one apiserver for days, where the balancer could not move them.
func (n node) handBack(ctx context.Context, connections sockets.Node, adopted []netip.AddrPort) {
	ctx, cancel := context.WithTimeout(ctx, handBackWithin)
	defer cancel()
	working := n.Kubelet().WhereClusterAnswers(ctx, &net.Dialer{Timeout: dialTimeout}, adopted)
	connections.MoveSteered(ctx, working, model.Daemons())
}
