package discovery

import (
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	recountEvery = 10 * time.Minute
	// The limit on one Node's addresses of one type.
	maxAddresses = 8
)

func (c Cluster) nodes(ctx context.Context) {
	selection := client.Selection{Path: client.NodesPath, Labels: client.ControlPlaneLabel, Poll: c.Poll}
	selection.Established = func(via netip.AddrPort, up bool) {
		c.Send(model.Watching{Source: model.SourceNode, Via: via, Up: up})
	}
	client.Follow(ctx, c.Conn, selection, func(u client.Update[*corev1.Node]) {
		event := model.Machines{Source: model.SourceNode, Version: u.Version}
		// The Node of a machine that is gone may linger, while a new one has its address.
		oldestFirst := func(a, b *corev1.Node) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }
		for _, node := range slices.SortedStableFunc(slices.Values(u.All), oldestFirst) {
			event.Nodes = append(event.Nodes, machineOf(node))
		}
		c.Send(event)
	}, WarnUnreadable(c.Warn, problem.SourceNodes, "the control-plane Nodes"))
}

func machineOf(node *corev1.Node) model.Machine {
	machine := model.Machine{Name: node.Name, Addresses: addressesOf(node, corev1.NodeInternalIP), Drain: model.DrainedBy(node.Annotations)}
	machine.Zone, machine.DrainRequest = node.Labels[corev1.LabelTopologyZone], model.DrainRequestOf(node.Annotations)

	// An external address may be the one that the apiserver advertises. It is used only if an
	// internal address has the same family, because other nodes may have no route otherwise.
	internal := machine.Addresses
	for _, ip := range addressesOf(node, corev1.NodeExternalIP) {
		if len(internal) == 0 || slices.ContainsFunc(internal, func(other netip.Addr) bool { return other.Is4() == ip.Is4() }) {
			machine.Addresses = append(machine.Addresses, ip)
		}
	}
	return machine
}

func addressesOf(node *corev1.Node, kind corev1.NodeAddressType) []netip.Addr {
	var ips []netip.Addr
	for _, address := range node.Status.Addresses {
		if ip := parseIP(address.Address); address.Type == kind && ip.IsValid() {
			ips = append(ips, ip)
		}
	}
	return ips[:min(len(ips), maxAddresses)]
}

func (c Cluster) size(ctx context.Context) {
	report := WarnUnreadable(c.Warn, problem.SourceSize, "the number of Nodes, which sets this agent's share of requests")
	c.repeat(ctx, recountEvery, report, func(ctx context.Context, api *client.Client) error {
		nodes, err := api.CountNodes(ctx)
		if err == nil {
			c.Send(model.Counted{Nodes: max(1, nodes)})
		}
		return err
	})
}
