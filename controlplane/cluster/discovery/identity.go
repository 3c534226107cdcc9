package discovery

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	peerAddressAnnotation = "kubernetes.io/peer-advertise-address"

	// The Leases are polled. A watch would send every renewal to every agent, and it would
	// add to the cost of each leader election's writes in that namespace.
	identitiesEvery = 10 * time.Second

	// An apiserver renews its Lease every 10 s.
	renewedWithin = 15 * time.Second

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
		renewals      = renewals{}
	)
	selection := client.Selection{Path: client.IdentitiesPath, Labels: client.IdentityLabel, Poll: every}
	client.Follow(ctx, c.Conn, selection, func(u client.Update[*coordinationv1.Lease]) {
		addresses, hosts := readIdentities(renewals.live(u.All))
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
	}, WarnUnreadable(c.Warn, problem.SourceIdentity, "the apiservers' identity Leases"))
}

// renewals has each Lease's renewal time, as of the last list.
type renewals map[string]time.Time

// live returns the Leases of running apiservers, up to the limit of backends. A Lease outlives
// its server by an hour, and a restored copy of a cluster has the original's Leases.
// This node's clock is not used. A Lease is live if it is about as new as the newest Lease,
// or if it has changed since the last list.
func (r renewals) live(leases []*coordinationv1.Lease) (live []*coordinationv1.Lease) {
	before, newest := maps.Clone(r), time.Time{}
	clear(r)
	for _, lease := range leases {
		r[lease.Name] = ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
		if r[lease.Name].After(newest) {
			newest = r[lease.Name]
		}
	}
	for _, lease := range leases {
		last, seen := before[lease.Name]
		if renewed := r[lease.Name]; newest.Sub(renewed) <= renewedWithin || seen && !renewed.Equal(last) {
			live = append(live, lease)
		}
	}
	return live[:min(len(live), model.MaxBackends)]
}

// readIdentities returns the addresses that the Leases give, and their hostnames.
func readIdentities(leases []*coordinationv1.Lease) (addresses []netip.AddrPort, hosts []string) {
	for _, lease := range leases {
		host := strings.ToLower(lease.Labels[corev1.LabelHostname]) // as kubelet names its Node
		if a, err := netip.ParseAddrPort(lease.Annotations[peerAddressAnnotation]); err == nil {
			addresses = append(addresses, netip.AddrPortFrom(a.Addr().Unmap(), a.Port()))
		}
		if len(validation.IsDNS1123Subdomain(host)) == 0 {
			hosts = append(hosts, host)
		}
	}
	return addresses, hosts
}

// lookUp returns a machine for each hostname, with the addresses of the Node of that name if
// there is one. It returns false if a request must be retried.
func (c Cluster) lookUp(ctx context.Context, hosts []string) (machines []model.Machine, final bool) {
	c.Conn.Use(ctx, func(ctx context.Context, api *client.Client) {
		for _, host := range hosts {
			var node corev1.Node
			err := api.Read(ctx, client.NodesPath+"/"+host, client.FromCache, &node)
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
				return
			}
			node.Name = host
			machines = append(machines, machineOf(&node))
		}
		final = true
	})
	return machines, final
}
