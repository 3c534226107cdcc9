package heartbeat

import (
	"context"
	"net/netip"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// Watch sends the heartbeats that come by one of the agent's two connections, until ctx
// ends. It tells report whether it can read them.
func Watch(ctx context.Context, slot int, conn *client.WatchConn, send func(model.Event), report func(error)) {
	selection := client.Selection{Path: leasesPath, Labels: formatLabel + "=" + format, Current: true, Check: readable, Resume: true}
	selection.Established = func(via netip.AddrPort, up bool) {
		send(model.Watching{Source: model.SourceHeartbeat, Slot: slot, Via: via, Up: up})
	}
	client.Follow(ctx, conn, selection, func(u client.Update[*coordinationv1.Lease]) {
		for _, event := range eventsOf(u) {
			send(event)
		}
		report(u.Rejected)
	}, client.Failures(report))
}

func readable(lease client.Object) error {
	_, err := decode(lease.(*coordinationv1.Lease))
	return err
}

// eventsOf turns an update into events for the core.
func eventsOf(u client.Update[*coordinationv1.Lease]) []model.Event {
	var (
		claimed model.Claimed
		reports []model.Event
	)
	for _, lease := range u.All {
		r, _ := decode(lease) // the selection has rejected those that do not decode
		claimed.Claims = append(claimed.Claims, claimOf(lease, r))
		if !u.Live {
			reports = append(reports, model.Reported{Report: r, Delivery: model.Listed, Via: u.Via, Picture: pictureOf(lease), Sample: sampleOf(lease), Age: ageOf(lease)})
		}
	}
	if u.Live {
		if r, err := decode(u.New); err == nil {
			reports = append(reports, model.Reported{Report: r, Delivery: delivery(u.Old, r), Via: u.Via, Picture: pictureOf(u.New), Sample: sampleOf(u.New)})
		}
	}
	// The claims come first, so that the core knows the backend that a report is about.
	return append([]model.Event{claimed}, reports...)
}

func ageOf(lease *coordinationv1.Lease) time.Duration {
	if lease.Spec.RenewTime == nil {
		return abandonedAfter
	}
	return min(max(0, time.Since(lease.Spec.RenewTime.Time)), abandonedAfter)
}

func delivery(old *coordinationv1.Lease, now model.Report) model.Delivery {
	if old != nil {
		if before, err := decode(old); err == nil && before.Incarnation == now.Incarnation && before.Sequence >= now.Sequence {
			return model.Renewed
		}
	}
	return model.Changed
}
