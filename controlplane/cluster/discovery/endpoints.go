package discovery

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	servicesPath    = "/api/v1/namespaces/default/services"
	endpointsPath   = "/api/v1/namespaces/default/endpoints"
	namedKubernetes = "metadata.name=kubernetes"
	// maxListed is as many addresses as the core keeps for one pool.
	maxListed = 4 * model.MaxBackends
)

var errTooManyListed = fmt.Errorf("%w, and the rest are ignored", client.LimitError{What: "the list", Limit: maxListed, Unit: "addresses"})

// firstListed returns the addresses that are within the limit, and an error if there are more.
func firstListed(addresses []netip.AddrPort) ([]netip.AddrPort, error) {
	if len(addresses) <= maxListed {
		return addresses, nil
	}
	return slices.Clone(addresses[:maxListed]), errTooManyListed
}

// service follows the Service default/kubernetes, whose address every pod already dials.
func (c Cluster) service(ctx context.Context) {
	selection := client.Selection{Path: servicesPath, Fields: namedKubernetes, Poll: c.Poll}
	client.Follow(ctx, c.Conn, selection, func(u client.Update[*corev1.Service]) {
		for _, service := range u.All {
			c.Send(model.ServiceFound{Addresses: serviceAddresses(service)})
		}
	}, WarnUnreadable(c.Warn, problem.SourceService, "the Service default/kubernetes"))
}

// endpoints follows the EndpointSlice. While no EndpointSlice can be read, it also follows
// the older Endpoints.
func (c Cluster) endpoints(ctx context.Context) {
	var stopFallback func()
	fallBack := func(wanted bool) {
		if wanted && stopFallback == nil {
			stopFallback = Background(ctx, c.legacyEndpoints)
		} else if !wanted && stopFallback != nil {
			stopFallback()
			stopFallback = nil
		}
	}
	defer fallBack(false)

	report := WarnUnreadable(c.Warn, problem.SourceEndpointSlice, "the kubernetes EndpointSlice")
	client.Follow(ctx, c.Conn, c.slicesOf("default", "kubernetes"), func(u client.Update[*discoveryv1.EndpointSlice]) {
		fallBack(len(u.All) == 0)
		// The apiservers' own slice comes first, so that no other slice can push its addresses past the limit.
		if i := slices.IndexFunc(u.All, func(s *discoveryv1.EndpointSlice) bool { return s.Name == "kubernetes" }); i > 0 {
			u.All[0], u.All[i] = u.All[i], u.All[0]
		}
		listed, err := firstListed(SliceAddresses(u.All...))
		if len(u.All) > 0 {
			c.Send(model.Nominated{Source: model.SourceEndpoints, Backends: listed, Version: u.Version})
		}
		report(err)
	}, client.Failures(func(err error) {
		report(err)
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			fallBack(true)
		}
	}))
}

func (c Cluster) slicesOf(namespace, service string) client.Selection {
	return client.Selection{
		Path:   "/apis/discovery.k8s.io/v1/namespaces/" + namespace + "/endpointslices",
		Labels: discoveryv1.LabelServiceName + "=" + service,
		Poll:   c.Poll,
	}
}

func (c Cluster) legacyEndpoints(ctx context.Context) {
	report := WarnUnreadable(c.Warn, problem.SourceEndpoints, "the kubernetes Endpoints")
	defer report(nil)
	selection := client.Selection{Path: endpointsPath, Fields: namedKubernetes, Poll: c.Poll}
	//nolint:staticcheck // deprecated, and used only where its successor is missing
	client.Follow(ctx, c.Conn, selection, func(u client.Update[*corev1.Endpoints]) {
		listed, err := firstListed(endpointsAddresses(u.All...))
		c.Send(model.Nominated{Source: model.SourceEndpoints, Backends: listed, Version: u.Version})
		report(err)
	}, client.Failures(report))
}

// serviceAddresses returns where the apiservers' Service is dialled.
func serviceAddresses(service *corev1.Service) []netip.AddrPort {
	port := httpsPort(service.Spec.Ports, func(p corev1.ServicePort) (string, int32) { return p.Name, p.Port })
	return withPort(service.Spec.ClusterIPs, port)
}

// endpointsAddresses returns the apiservers that are ready.
func endpointsAddresses(all ...*corev1.Endpoints) []netip.AddrPort { //nolint:staticcheck // as above
	var backends []netip.AddrPort
	for _, endpoints := range all {
		for _, subset := range endpoints.Subsets {
			port := httpsPort(subset.Ports, func(p corev1.EndpointPort) (string, int32) { return p.Name, p.Port })
			for _, address := range subset.Addresses {
				backends = append(backends, withPort([]string{address.IP}, port)...)
			}
		}
	}
	return backends
}

// SliceAddresses returns the apiservers that are ready.
func SliceAddresses(all ...*discoveryv1.EndpointSlice) []netip.AddrPort {
	var backends []netip.AddrPort
	for _, slice := range all {
		port := httpsPort(slice.Ports, func(p discoveryv1.EndpointPort) (string, int32) {
			return ptr.Deref(p.Name, ""), ptr.Deref(p.Port, 0)
		})
		for _, endpoint := range slice.Endpoints {
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				backends = append(backends, withPort(endpoint.Addresses, port)...)
			}
		}
	}
	return backends
}
