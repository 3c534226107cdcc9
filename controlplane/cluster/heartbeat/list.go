package heartbeat

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

var ofThisFormat = client.Query{"labelSelector": formatLabel + "=" + format}

// Stored is a heartbeat as the API has it.
type Stored struct {
	model.Report
	Renewed time.Time // by the writer's clock, so it is for display and not for decisions
}

// List returns the heartbeats that an agent could read.
func List(ctx context.Context, api *client.Client) ([]Stored, error) {
	var leases coordinationv1.LeaseList
	err := api.Read(ctx, leasesPath, ofThisFormat, &leases)
	var all []Stored
	for _, lease := range leases.Items {
		if report, err := decode(&lease); err == nil && lease.Spec.RenewTime != nil {
			all = append(all, Stored{report, lease.Spec.RenewTime.Time})
		}
	}
	return all, err
}

// A Lease outlives its writer. After two missed renewals, the writer is assumed to be gone.
const abandonedAfter = 3 * model.HeartbeatPeriod

// ListLive returns the reports that are still being renewed, by Node. It is for
// commands, which cannot wait to see a renewal.
func ListLive(ctx context.Context, api *client.API) (map[string]model.Report, error) {
	var leases coordinationv1.LeaseList
	if err := api.Read(ctx, leasesPath, ofThisFormat, &leases); err != nil {
		return nil, err
	}
	reports := map[string]model.Report{}
	for _, lease := range leases.Items {
		renewed := api.SinceWritten(&lease) < abandonedAfter // the time in the spec is by the reporter's clock
		if report, err := decode(&lease); err == nil && renewed {
			reports[report.Node] = report
		}
	}
	return reports, nil
}
