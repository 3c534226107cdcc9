package doctor

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/cluster/heartbeat"
)

// What the agent reads.
const (
	theService    = "the Service default/kubernetes"
	theSlices     = "EndpointSlices in default"
	theNodes      = "Nodes"
	theIdentities = "Leases in kube-system"
	theHeartbeats = "Leases in " + heartbeat.Namespace
)

// api is what one apiserver says of the cluster.
type api struct {
	via        netip.AddrPort // invalid if none could be asked
	service    []netip.AddrPort
	listed     []netip.AddrPort
	heartbeats []heartbeat.Stored
	errs       map[string]error // by what was read
}

func askAPI(ctx context.Context, dialer client.Dialer, via netip.AddrPort) api {
	a, err := within(ctx, stepLimit, func(ctx context.Context) (api, error) {
		client, err := dialer.Client(via)
		if err != nil {
			return api{}, err
		}
		defer client.Close()
		return readAPI(ctx, client), nil
	})
	if err != nil {
		a.errs = map[string]error{theService: err, theSlices: err, theHeartbeats: err}
	}
	a.via = via
	return a
}

func readAPI(ctx context.Context, server *client.Client) api {
	a := api{errs: map[string]error{}}
	get := func(path string) *rest.Request { return server.Get().AbsPath(path).MaxRetries(0) }

	var service corev1.Service
	a.errs[theService] = get("/api/v1/namespaces/default/services/kubernetes").Do(ctx).Into(&service)
	a.service = discovery.ServiceAddresses(&service)

	var list discoveryv1.EndpointSliceList
	a.errs[theSlices] = get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices").
		Param("labelSelector", discoveryv1.LabelServiceName+"=kubernetes").Do(ctx).Into(&list)
	for _, slice := range list.Items {
		a.listed = append(a.listed, discovery.SliceAddresses(&slice)...)
	}
	if len(a.listed) == 0 {
		var endpoints corev1.Endpoints                                                      //nolint:staticcheck // deprecated, but a kubelet may read it
		_ = get("/api/v1/namespaces/default/endpoints/kubernetes").Do(ctx).Into(&endpoints) // an empty list tells of that
		a.listed = discovery.EndpointsAddresses(&endpoints)
	}

	a.heartbeats, a.errs[theHeartbeats] = heartbeat.List(ctx, server)
	a.errs[theNodes] = get(client.NodesPath).Param("limit", "1").Do(ctx).Error()
	a.errs[theIdentities] = get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases").Param("limit", "1").Do(ctx).Error()
	return a
}

// failures returns what may not be read, and the first error of another kind.
func (a api) failures() (forbidden []string, other error) {
	for _, what := range slices.Sorted(maps.Keys(a.errs)) {
		if err := a.errs[what]; apierrors.IsForbidden(err) {
			forbidden = append(forbidden, what)
		} else {
			other = cmp.Or(other, err)
		}
	}
	return forbidden, other
}
