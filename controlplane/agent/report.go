package agent

import (
	"github.com/apivip/apivip/controlplane/api/node"
	"github.com/apivip/apivip/controlplane/api/status"
)

func (a *agent) report() status.Report {
	at := a.latest.Load()
	census := a.sockets.count(&at.Plan)
	view := node.ViewOf(&at.Plan, at.settings(), a.wallTime)
	traffic := view.Traffic(census)
	traffic.Dials, _ = a.pins.Maps().SocketCounters() // the metrics report this error

	report := view.Report(traffic)
	report.Version, report.Node = a.Version, a.NodeName
	report.Ready, report.Reason = at.NotReady == "", at.NotReady
	report.Evictions, report.Warnings = a.history.All(), a.warnings.All()
	if at.Etcd.Status.State != "" {
		report.Etcd = &at.Etcd.Status
	}
	return report
}
