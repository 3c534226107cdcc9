package doctor

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
	via        netip.AddrPort // invalid if no apiserver could be asked
	service    []netip.AddrPort
	listed     []netip.AddrPort
	heartbeats []heartbeat.Stored
	errs       map[string]error // by the kind of object
}

func askAPI(ctx context.Context, dialer client.Dialer, via netip.AddrPort) api {
	server := dialer.Client(via)
	defer server.Close()
	a, err := within(ctx, stepLimit, func(ctx context.Context) (api, error) { return readAPI(ctx, server), nil })
	if err != nil {
		a.errs = map[string]error{theService: err, theSlices: err, theHeartbeats: err}
	}
	a.via = via
	return a
}

func readAPI(ctx context.Context, server *client.Client) api {
	a := api{errs: map[string]error{}}
	a.service, a.errs[theService] = discovery.ReadService(ctx, server)
	a.listed, a.errs[theSlices] = discovery.ReadAPIServers(ctx, server)
	a.heartbeats, a.errs[theHeartbeats] = heartbeat.List(ctx, server)
	// For these two, only the right to list them matters.
	for what, path := range map[string]string{theNodes: client.NodesPath, theIdentities: client.IdentitiesPath} {
		a.errs[what] = server.Request(http.MethodGet, path, client.Query{"limit": "1"}).Do(ctx).Error()
	}
	return a
}

// failures returns the objects that the credentials may not read, and the first error of any other kind.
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
