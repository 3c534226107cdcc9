package heartbeat

import (
	"context"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// A Lease outlives its author, and one that has missed two renewals has none.
const abandonedAfter = 3 * model.HeartbeatPeriod

// Survey returns the reports that are still being renewed, by Node. It is for
// commands, which cannot wait to see a renewal.
func Survey(ctx context.Context, api *client.API) (map[string]model.Report, error) {
	var leases coordinationv1.LeaseList
	err := api.Get().AbsPath(leasesPath).Param("labelSelector", formatLabel+"="+format).
		Timeout(client.RequestTimeout).Do(ctx).Into(&leases)
	if err != nil {
		return nil, err
	}
	reports := map[string]model.Report{}
	for _, lease := range leases.Items {
		// These times are an apiserver's. The one in the spec is the author's.
		renewed := slices.ContainsFunc(lease.ManagedFields, func(write metav1.ManagedFieldsEntry) bool {
			return write.Time != nil && api.Age(write.Time.Time) < abandonedAfter
		})
		if report, err := decode(&lease); err == nil && renewed {
			reports[report.Node] = report
		}
	}
	return reports, nil
}
