package agent

import (
	"context"
	"log/slog"

	"github.com/apivip/apivip/controlplane/api/metrics"
	"github.com/apivip/apivip/controlplane/cluster/etcd"
	"github.com/apivip/apivip/controlplane/cluster/probe"
	"github.com/apivip/apivip/controlplane/kernel/local"
	"github.com/apivip/apivip/controlplane/model"
)

// probes runs the probes of the apiservers and of the local etcd member.
type probes struct {
	prober  *probe.Prober
	etcd    *etcd.Member // nil without --heartbeat
	metrics *metrics.Metrics
	log     *slog.Logger
}

func (p probes) run(ctx context.Context, order model.Probe) model.Probed {
	run := p.prober.Run
	if order.Check.OfEtcd() {
		run = p.etcd.Run
	}
	outcome := run(ctx, order)
	if p.etcd != nil && order.Check == model.Handshake && outcome.Result == model.Hung {
		outcome.Quiet, _ = local.LastSent(order.Backend.Port()) // a failure to list sockets has a warning of its own
	}
	p.metrics.Probed(outcome)
	p.log.Debug("probed", "backend", order.Backend, "check", order.Asks(), "result", outcome.Result, "took", outcome.Took, "detail", outcome.Detail)
	return outcome
}
