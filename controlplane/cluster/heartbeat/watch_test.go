package heartbeat

import (
	"context"
	"testing"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/fakeapi"
)

func TestASuccessfulListDoesNotHideABadLease(t *testing.T) {
	const bad = `{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "cp"}}`
	events, reports := make(chan string, 1), make(chan error, 10)
	events <- fakeapi.Event("MODIFIED", bad)
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(client.ServerName), fakeapi.Collection(fakeapi.List("coordination.k8s.io/v1", "Lease", bad), events))
	conn := client.NewWatchConn(ca.Dialer())
	conn.Move(server.Address, 0)
	fakeapi.Background(t, func(ctx context.Context) {
		Watch(ctx, conn, func(model.Event) {}, func(err error) { reports <- err })
	})

	for _, after := range []string{"the list", "the event"} {
		if fakeapi.Next(t, reports) == nil {
			t.Fatalf("all was said to be well before %s was reported", after)
		}
	}
}
