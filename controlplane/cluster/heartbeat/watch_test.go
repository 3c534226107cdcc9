package heartbeat

import (
	"context"
	"encoding/json"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/fakeapi"
)

// listed returns what Watch sends and reports for a list of these Leases.
func listed(t *testing.T, leases ...*coordinationv1.Lease) (events []model.Event, report error) {
	var items []string
	for _, lease := range leases {
		item, err := json.Marshal(lease)
		if err != nil {
			t.Fatal(err)
		}
		items = append(items, string(item))
	}
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(client.ServerName), fakeapi.Collection(fakeapi.List("coordination.k8s.io/v1", "Lease", items...), nil))
	conn := client.NewWatchConn(ca.Dialer())
	conn.Move(server.Address, 0)
	reports := make(chan error, 10)
	fakeapi.Background(t, func(ctx context.Context) {
		Watch(ctx, 0, conn, func(e model.Event) {
			if _, ofWatch := e.(model.Watching); !ofWatch {
				events = append(events, e)
			}
		}, func(err error) { reports <- err })
	})
	report = fakeapi.Next(t, reports)
	return events, report
}

func TestASuccessfulListDoesNotHideABadLease(t *testing.T) {
	const bad = `{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "cp"}}`
	events, reports := make(chan string, 1), make(chan error, 10)
	events <- fakeapi.Event("MODIFIED", bad)
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(client.ServerName), fakeapi.Collection(fakeapi.List("coordination.k8s.io/v1", "Lease", bad), events))
	conn := client.NewWatchConn(ca.Dialer())
	conn.Move(server.Address, 0)
	fakeapi.Background(t, func(ctx context.Context) {
		Watch(ctx, 0, conn, func(model.Event) {}, func(err error) { reports <- err })
	})

	for _, after := range []string{"the list", "the event"} {
		if fakeapi.Next(t, reports) == nil {
			t.Fatalf("all was said to be well before %s was reported", after)
		}
	}
}
