package discovery

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	identityLabel         = "apiserver.kubernetes.io/identity=kube-apiserver"
	peerAddressAnnotation = "kubernetes.io/peer-advertise-address"

	// A watch would tell every agent of every renewal, and its watchers would add to
	// the cost of each leader election's writes in that namespace.
	identitiesEvery = 10 * time.Second

	// A hostname is not always a Node's name, so many look-ups never succeed.
	lookAgainAfter = 30 * time.Minute
)

// identities follows the Lease that each apiserver keeps. That finds a server
// which is in no EndpointSlice and whose Node has no role.
func (c Cluster) identities(ctx context.Context) { c.pollIdentities(ctx, max(c.Poll, identitiesEvery)) }

func (c Cluster) pollIdentities(ctx context.Context, every time.Duration) {
	var (
		lastAddresses []netip.AddrPort
		lastHosts     []string
		lookedUp      time.Time
	)
	selection := client.Selection{Path: "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", Labels: identityLabel, Poll: every}
	client.Follow(ctx, c.Conn, selection, func(u client.Update[*coordinationv1.Lease]) {
		addresses, hosts := readIdentities(u.All)
		if !slices.Equal(addresses, lastAddresses) {
			lastAddresses = addresses
			c.Send(model.Nominated{Source: model.SourceIdentity, Backends: addresses})
		}
		if !slices.Equal(hosts, lastHosts) || time.Since(lookedUp) > lookAgainAfter {
			if machines, ok := c.lookUp(ctx, hosts); ok {
				lastHosts, lookedUp = hosts, time.Now()
				c.Send(model.Machines{Source: model.SourceIdentity, Nodes: machines})
			}
		}
	}, WarnUnreadable(c.Warn, "source-identity", "the apiservers' identity Leases"))
}

// readIdentities returns the addresses that the Leases give, and the hostnames
// of those that give none.
func readIdentities(leases []*coordinationv1.Lease) (addresses []netip.AddrPort, hosts []string) {
	for _, lease := range leases {
		host := strings.ToLower(lease.Labels[corev1.LabelHostname]) // as kubelet names its Node
		if a, err := netip.ParseAddrPort(lease.Annotations[peerAddressAnnotation]); err == nil {
			addresses = append(addresses, netip.AddrPortFrom(a.Addr().Unmap(), a.Port()))
		} else if len(validation.IsDNS1123Subdomain(host)) == 0 && len(hosts) < model.MaxBackends {
			hosts = append(hosts, host)
		}
	}
	return addresses, hosts
}

// lookUp returns the Nodes that have these names, and false if a request must be retried.
func (c Cluster) lookUp(ctx context.Context, hosts []string) (machines []model.Machine, final bool) {
	c.Conn.Use(ctx, func(ctx context.Context, api *client.Client) {
		for _, host := range hosts {
			var node corev1.Node
			err := api.Get().AbsPath(client.NodesPath, host).Param("resourceVersion", "0").
				Timeout(client.RequestTimeout).MaxRetries(0).Do(ctx).Into(&node)
			if err == nil {
				machines = append(machines, machineOf(&node))
			} else if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
				return
			}
		}
		final = true
	})
	return machines, final
}
