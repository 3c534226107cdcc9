package heartbeat

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// Watch sends the reports that come by one connection, until ctx ends. It tells
// report whether it can read them.
func Watch(ctx context.Context, conn *client.WatchConn, send func(model.Event), report func(error)) {
	selection := client.Selection{Path: leasesPath, Labels: formatLabel + "=" + format, Current: true, Check: readable}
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

// eventsOf returns what follows from an update.
func eventsOf(u client.Update[*coordinationv1.Lease]) []model.Event {
	nominated := model.Nominated{Source: model.SourceHeartbeat}
	var reports []model.Event
	for _, lease := range u.All {
		r, _ := decode(lease) // each is readable
		nominated.Backends = append(nominated.Backends, r.Address)
		switch {
		case !u.Live:
			reports = append(reports, model.Reported{Report: r, Delivery: model.Listed, Via: u.Via})
		case lease == u.New:
			reports = append(reports, model.Reported{Report: r, Delivery: delivery(u.Old, r), Via: u.Via})
		}
	}
	// The nomination comes first, so that the core knows the backend that a report is about.
	return append([]model.Event{nominated}, reports...)
}

func delivery(old *coordinationv1.Lease, now model.Report) model.Delivery {
	if old != nil {
		if before, err := decode(old); err == nil && before.Incarnation == now.Incarnation && before.Sequence >= now.Sequence {
			return model.Renewed
		}
	}
	return model.Changed
}
