package agent

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/config"
	"github.com/apivip/apivip/controlplane/etcd"
	"github.com/apivip/apivip/controlplane/heartbeat"
	"github.com/apivip/apivip/controlplane/kube"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/source"
)

const locateEvery = 30 * time.Second

// startHeartbeats has every agent read them, by both lanes, and an author write one.
func (a *agent) startHeartbeats(ctx context.Context, cfg config.Etcd, dialer kube.Dialer) {
	for i, code := range []string{"source-heartbeats", "source-heartbeats-second"} {
		a.tasks.Go(func() {
			heartbeat.Watch(ctx, a.lanes[i], a.send, source.Reporter(a.warnings.Warn, code, "the heartbeats"))
		})
	}
	if !a.Heartbeat {
		return
	}
	a.etcd = etcd.New(cfg, a.send, a.warnings.Warn)
	a.writer = heartbeat.NewWriter(dialer, a.warnings.Warn)
	a.tasks.Go(func() {
		defer a.etcd.Close()
		a.writer.Run(ctx)
	})
	a.tasks.Go(func() {
		for ctx.Err() == nil {
			a.locate()
			kube.Sleep(ctx, locateEvery)
		}
	})
}

// locate tells the core this machine's addresses, by which it knows its
// apiserver where no Node says.
func (a *agent) locate() {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return // the Node's name may do
	}
	var event model.Located
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			event.Addresses = append(event.Addresses, prefix.Addr())
		}
	}
	a.send(event)
}
