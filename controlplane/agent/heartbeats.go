package agent

import (
	"context"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/cluster/etcd"
	"github.com/apivip/apivip/controlplane/cluster/heartbeat"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// startHeartbeats watches the heartbeats on both watch connections. A control-plane
// agent also begins to write its own.
func (a *agent) startHeartbeats(ctx context.Context, cfg config.Etcd, dialer client.Dialer) {
	for i, unreadable := range []problem.Problem{problem.SourceHeartbeats, problem.SourceHeartbeatsSecond} {
		a.tasks.Go(func() {
			heartbeat.Watch(ctx, i, a.watchConns[i], a.inbox.send, discovery.WarnUnreadable(a.warnings.Warn, unreadable, "the heartbeats"))
		})
	}
	if !a.Heartbeat {
		return
	}
	a.etcd = etcd.New(cfg, etcd.Host{Root: a.HostRoot, Layout: etcd.Layout(a.EtcdLayout)}, a.inbox.send, a.warnings.Warn)
	a.writer = heartbeat.NewWriter(dialer, a.warnings.Warn, a.now)
	a.tasks.Go(func() {
		defer a.etcd.Close()
		a.writer.Run(ctx)
	})
}
