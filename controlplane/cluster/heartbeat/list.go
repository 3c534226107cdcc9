package heartbeat

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// Stored is a heartbeat as it lies in the API.
type Stored struct {
	model.Report
	Renewed time.Time // by its author's clock, so good for advice and for no verdict
}

// List returns the heartbeats that an agent could read.
func List(ctx context.Context, client *client.Client) ([]Stored, error) {
	var leases coordinationv1.LeaseList
	err := client.Get().AbsPath(leasesPath).Param("labelSelector", formatLabel+"="+format).MaxRetries(0).Do(ctx).Into(&leases)
	var all []Stored
	for _, lease := range leases.Items {
		if report, err := decode(&lease); err == nil && lease.Spec.RenewTime != nil {
			all = append(all, Stored{report, lease.Spec.RenewTime.Time})
		}
	}
	return all, err
}
