package heartbeat

import (
	"io"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/test/fakeapi"
)

// Samples may come faster than a slow webhook lets writes through.
func TestOnlyANewReportEndsAWriteEarly(t *testing.T) {
	begun, finished := make(chan struct{}, 10), make(chan bool, 10)
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(client.ServerName), func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPatch {
			http.NotFound(w, r)
			return
		}
		begun <- struct{}{}
		select {
		case <-time.After(model.HeartbeatWriteTimeout / 4):
			finished <- true
			_, _ = io.WriteString(w, "{}")
		case <-r.Context().Done():
			finished <- false
		}
	})
	writer := NewWriter(ca.Dialer(), func(problem.Problem, error) {}, func() model.Instant { return 2 })
	heartbeat := model.Heartbeat{Report: sample, Via: []netip.AddrPort{server.Address}}
	writer.Set(heartbeat)
	go writer.Run(t.Context())

	<-begun
	heartbeat.Sample.At++
	writer.Set(heartbeat)
	if !<-finished {
		t.Fatal("a new sample ended the write")
	}

	select {
	case <-begun:
	case <-time.After(model.HeartbeatPeriod / 2):
		t.Fatal("the new sample waits for the next renewal")
	}
	heartbeat.Report.Sequence++
	writer.Set(heartbeat)
	if <-finished {
		t.Error("a new report waited for the write of the old one")
	}
}
