package discovery

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

// ReadService returns the addresses of the Service default/kubernetes, with one request.
func ReadService(ctx context.Context, api *client.Client) ([]netip.AddrPort, error) {
	var service corev1.Service
	err := api.Read(ctx, servicesPath+"/kubernetes", nil, &service)
	return serviceAddresses(&service), err
}

// ReadAPIServers returns the ready apiservers in the EndpointSlice, or else those in the older
// Endpoints, which kubelet's credentials may also read. The error is that of the EndpointSlice.
func ReadAPIServers(ctx context.Context, api *client.Client) ([]netip.AddrPort, error) {
	selection := Cluster{}.slicesOf("default", "kubernetes")
	var list discoveryv1.EndpointSliceList
	err := api.Read(ctx, selection.Path, client.Query{"labelSelector": selection.Labels}, &list)
	var listed []netip.AddrPort
	for _, slice := range list.Items {
		listed = append(listed, SliceAddresses(&slice)...)
	}
	if len(listed) == 0 {
		var endpoints corev1.Endpoints                                  //nolint:staticcheck // deprecated, and used only as a fallback
		_ = api.Read(ctx, endpointsPath+"/kubernetes", nil, &endpoints) // the list then stays empty
		listed = endpointsAddresses(&endpoints)
	}
	return listed, err
}
