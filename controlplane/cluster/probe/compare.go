package probe

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// Each apiserver renews an identity Lease every 10 s, with the time in microseconds. Lists
// with no resource version are linearizable, so two servers of one cluster show the same
// renewals unless one falls between the two reads. A copy of the cluster has its own renewals.

const (
	renewalsTimeout = 2 * time.Second
	// A difference counts only if the reference shows the same renewals again, which rules out a
	// renewal in between. The reference may be a load balancer in front of both clusters, so it is asked
	// on several connections, and on many more before a server loses its clients.
	confirmations, confirmationsInUse = 3, 20
	compareTries                      = 3
)

// renewals is the identity Leases with the time at which each was renewed. It is empty if they could not be read.
type renewals string

// forbidden differs from all renewals, as the roles are part of a cluster's data.
const forbidden renewals = "forbidden"

// Compare finds which of the backends belong to the same cluster as the first reference that gives a steady answer.
func (p *Prober) Compare(ctx context.Context, order model.Comparison) model.Compared {
	if len(order.References) > 0 && order.Requests() == 0 {
		return model.Compared{Comparison: order, Reference: order.References[0], Same: order.Backends}
	}
	for _, reference := range order.References {
		for range compareTries {
			before := p.readRenewals(ctx, reference)
			if before == "" || before == forbidden {
				break
			}
			result := model.Compared{Comparison: order, Reference: reference}
			others := slices.DeleteFunc(slices.Clone(order.Backends), func(b netip.AddrPort) bool { return b == reference })
			if len(others) < len(order.Backends) {
				result.Same = []netip.AddrPort{reference}
			}
			for i, shown := range p.readAllRenewals(ctx, others) {
				if shown == before {
					result.Same = append(result.Same, others[i])
				} else if shown != "" {
					result.Different = append(result.Different, others[i])
				}
			}
			if len(result.Different) == 0 || p.confirm(ctx, result, before) {
				return result
			}
		}
	}
	return model.Compared{Comparison: order}
}

func (p *Prober) confirm(ctx context.Context, result model.Compared, before renewals) bool {
	steady := func(reads int) bool {
		shown := p.readAllRenewals(ctx, slices.Repeat([]netip.AddrPort{result.Reference}, reads))
		return !slices.ContainsFunc(shown, func(r renewals) bool { return r != before })
	}
	inUse := slices.ContainsFunc(result.Different, func(b netip.AddrPort) bool { return slices.Contains(result.Comparison.InUse, b) })
	return steady(confirmations) && (!inUse || steady(confirmationsInUse))
}

func (p *Prober) readAllRenewals(ctx context.Context, backends []netip.AddrPort) []renewals {
	all := make([]renewals, len(backends))
	var reads sync.WaitGroup
	for i, backend := range backends {
		reads.Go(func() { all[i] = p.readRenewals(ctx, backend) })
	}
	reads.Wait()
	return all
}

// readRenewals uses a new connection, since an old one may lead to a server that has lost the address.
func (p *Prober) readRenewals(ctx context.Context, server netip.AddrPort) renewals {
	ctx, cancel := context.WithTimeout(ctx, renewalsTimeout)
	defer cancel()
	api := p.dialer.Client(server)
	defer api.Close()

	var leases coordinationv1.LeaseList
	err := api.Read(ctx, client.IdentitiesPath, client.Query{"labelSelector": client.IdentityLabel}, &leases)
	if apierrors.IsForbidden(err) {
		return forbidden
	}
	var text strings.Builder
	for _, lease := range leases.Items {
		if renewed := lease.Spec.RenewTime; renewed != nil {
			fmt.Fprintln(&text, lease.Name, renewed.UnixMicro())
		}
	}
	return renewals(text.String())
}
