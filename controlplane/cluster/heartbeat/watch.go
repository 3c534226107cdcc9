package heartbeat

import (
	"context"
	"errors"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// Watch sends the reports that come by one connection, until ctx ends. It tells
// report whether it can read them.
func Watch(ctx context.Context, conn *client.WatchConn, send func(model.Event), report func(error)) {
	selection := client.Selection{Path: leasesPath, Labels: formatLabel + "=" + format, Current: true}
	client.Follow(ctx, conn, selection, func(u client.Update[*coordinationv1.Lease]) {
		events, err := eventsOf(u)
		for _, event := range events {
			send(event)
		}
		report(err)
	}, client.Failures(report))
}

// eventsOf returns what follows from an update, and what could not be read.
func eventsOf(u client.Update[*coordinationv1.Lease]) ([]model.Event, error) {
	var (
		nominated = model.Nominated{Source: model.SourceHeartbeat}
		reports   []model.Event
		errs      []error
	)
	for _, lease := range u.All {
		r, err := decode(lease)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		nominated.Backends = append(nominated.Backends, r.Address)
		switch {
		case !u.Live:
			reports = append(reports, model.Reported{Report: r, Delivery: model.Listed, Via: u.Via})
		case lease == u.New:
			reports = append(reports, model.Reported{Report: r, Delivery: delivery(u.Old, r), Via: u.Via})
		}
	}
	// The nomination comes first, so that the core knows the backend that a report is about.
	return append([]model.Event{nominated}, reports...), errors.Join(errs...)
}

func delivery(old *coordinationv1.Lease, now model.Report) model.Delivery {
	if old != nil {
		if before, err := decode(old); err == nil && before.Incarnation == now.Incarnation && before.Sequence >= now.Sequence {
			return model.Renewed
		}
	}
	return model.Changed
}
