package agent

import (
	"github.com/apivip/apivip/controlplane/api/node"
	"github.com/apivip/apivip/controlplane/api/status"
)

func (a *agent) report() status.Report {
	census := a.connections()
	view := node.ViewOf(a.latest.Load(), a.settings(), a.wallTime)
	traffic := view.Traffic(census)
	traffic.Dials, _ = a.pins.Maps().SocketCounters() // the metrics report this error

	report := view.Report(traffic)
	report.Version, report.Node, report.Ready = a.Version, a.NodeName, true
	report.Evictions, report.Warnings = a.history.All(), a.warnings.All()
	if err := a.ready(); err != nil {
		report.Ready, report.Reason = false, err.Error()
	}
	return report
}
