package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/apivip/apivip/controlplane/api/metrics"
	"github.com/apivip/apivip/controlplane/cluster/etcd"
	"github.com/apivip/apivip/controlplane/cluster/probe"
	"github.com/apivip/apivip/controlplane/host/apiserver"
	"github.com/apivip/apivip/controlplane/kernel/local"
	"github.com/apivip/apivip/controlplane/model"
)

// probes runs the probes of the apiservers and of the local etcd member.
type probes struct {
	prober  *probe.Prober
	etcd    *etcd.Member // nil without --heartbeat
	places  Places
	metrics *metrics.Metrics
	log     *slog.Logger
}

func (p probes) run(ctx context.Context, order model.Probe) model.Probed {
	run := p.prober.Run
	if order.Check.OfEtcd() {
		run = p.etcd.Run
	}
	idle := p.watchIdleness(order)
	outcome := run(ctx, order)
	outcome.Idle = outcome.Result == model.Hung && idle(outcome.Took)
	p.metrics.Probed(outcome)
	p.log.Debug("probed", "backend", order.Backend, "check", order.Asks(), "result", outcome.Result, "took", outcome.Took, "detail", outcome.Detail)
	return outcome
}

// A server that uses less of a core than this is not held up by its clients' load.
const idleShare = 0.05

// watchIdleness returns a test of whether the apiserver on this machine was idle while a probe was out.
func (p probes) watchIdleness(order model.Probe) func(took time.Duration) bool {
	switch {
	case p.etcd != nil && order.Check == model.Handshake:
		return func(took time.Duration) bool {
			quiet, _ := local.LastSent(order.Backend.Port()) // a failure to list sockets has a warning of its own
			return quiet >= took
		}
	case p.etcd != nil && order.Check == model.Lag:
		cgroup, _ := p.places.root() // without it no process is found
		used := apiserver.MeterCPU(cgroup)
		return func(took time.Duration) bool {
			seconds, known := used()
			return known && seconds < idleShare*took.Seconds()
		}
	}
	return func(time.Duration) bool { return false }
}
