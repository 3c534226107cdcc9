package agent

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/reset"
	"github.com/apivip/apivip/controlplane/status"
)

// evict carries out one eviction and records it. Unless the kernel has the
// routes, a client that is reset could dial the same backend again.
func (a *agent) evict(order model.Eviction, routed bool) {
	var (
		began = time.Now()
		cuts  []reset.Cut
		err   error
	)
	switch {
	case order.DryRun:
	case !routed:
		err = errors.New("the backend could not be taken out of the kernel's maps")
	default:
		cuts, err = a.sockets().Reset(order.Backend)
	}

	record := status.Record(began, order, cuts, err)
	a.history.Add(record)
	a.metrics.Evicted(order, cuts)

	facts := []any{"backend", order.Backend, "force", order.Force, "evidence", order.Reason, "witness", order.Witness}
	if order.DryRun {
		a.Log.Warn("would evict, in mode evict", facts...)
	} else {
		a.Log.Warn("evicted", append(facts, "sockets", record.Sockets, "processes", fmt.Sprint(record.Processes),
			"took", time.Since(began).Round(time.Millisecond))...)
		a.warnings.Warn("eviction-failed", err, "it is tried again by itself; restart the processes that stay stuck")
		a.warnOfMultipath(cuts)
	}
	a.send(model.Evicted{Eviction: order, Sockets: record.Sockets, Failed: err != nil && !errors.Is(err, reset.ErrHidden)})
}

func (a *agent) warnOfMultipath(cuts []reset.Cut) {
	var err error
	if i := slices.IndexFunc(cuts, func(c reset.Cut) bool { return c.Method == reset.SkippedMultipath }); i >= 0 {
		err = fmt.Errorf("%s[%d] uses MPTCP, so the last eviction could not move it", cuts[i].Command, cuts[i].PID)
	}
	a.warnings.Warn("mptcp-client", err, "have it dial the apiserver with plain TCP")
}
