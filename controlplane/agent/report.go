package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/reset"
	"github.com/apivip/apivip/controlplane/status"
	"github.com/apivip/apivip/loader"
)

const (
	// The loop wakes at least once a second, so this is a loop that is stuck.
	stuckAfter = 30 * time.Second
	// A count of sockets visits every pod, so callers share one for a while.
	censusLasts = 250 * time.Millisecond
	directLasts = 2 * time.Second
	httpTimeout = 10 * time.Second
)

func (a *agent) serve(ctx context.Context) error {
	routes := status.Routes{Healthy: a.healthy, Ready: a.ready, Report: a.report, Metrics: a.metrics.Handler()}
	return errors.Join(
		a.listen(ctx, "--listen", a.Listen, routes.Handler()),
		a.listen(ctx, "--metrics-listen", a.MetricsListen, routes.MetricsHandler()),
	)
}

func (a *agent) listen(ctx context.Context, flag, address string, handler http.Handler) error {
	if address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	server := &http.Server{
		Handler:      handler,
		ReadTimeout:  httpTimeout,
		WriteTimeout: httpTimeout,
		IdleTimeout:  2 * time.Minute,
		ErrorLog:     slog.NewLogLogger(a.Log.Handler(), slog.LevelWarn),
	}
	a.tasks.Go(func() {
		defer context.AfterFunc(ctx, func() { server.Close() })()
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.Log.Error("cannot serve HTTP", "address", address, "error", err)
		}
	})
	return nil
}

func (a *agent) healthy() error {
	if late := a.now().Sub(a.latest.Load().Wake); late > stuckAfter {
		return fmt.Errorf("the agent's loop has not run for %s", late.Round(time.Second))
	}
	return nil
}

func (a *agent) ready() error {
	plan := a.latest.Load()
	if plan.Mode != model.Observe {
		_, problem := a.hooks.state()
		return problem
	}
	// Nothing is translated in this mode, so having something to observe must do.
	if !hasActive(plan) {
		return errors.New("no backend is active")
	}
	return nil
}

func (a *agent) report() status.Report {
	census := a.connections()
	plan, settings := a.latest.Load(), a.config.Load().Settings
	report := status.Report{
		Version:   a.Version,
		Node:      a.NodeName,
		Mode:      plan.Mode,
		Ready:     true,
		VIPs:      status.VIPsOf(plan.Routes),
		Evictions: a.history.All(),
		Warnings:  a.warnings.All(),
	}
	if err := a.ready(); err != nil {
		report.Ready, report.Reason = false, err.Error()
	}
	for _, vip := range settings.PooledVIPs {
		for _, b := range plan.Extras {
			if b.Pool == vip.Pool {
				count := census.Counts[reset.Path{VIP: vip.Address, Backend: b.Address}]
				report.ExtraBackends = append(report.ExtraBackends, status.ExtraBackend{VIP: vip.Address, Backend: a.describe(b, count)})
			}
		}
	}
	otherVIPs := settings.VIPsNotOf(model.Pool{}, plan.Routes)
	for _, b := range plan.Backends {
		report.Backends = append(report.Backends, a.describe(b, census.Counts.Of(reset.Target{Backend: b.Address, Spare: otherVIPs})))
	}
	report.Bypassing = status.BypassersOf(a.direct.get(directLasts, census.Direct))
	return report
}

func (a *agent) describe(b model.Backend, connections int) status.Backend {
	return status.Backend{
		Address: b.Address, Node: b.Node, State: b.State, Reason: b.Reason,
		Since: a.wallTime(b.Since), Sources: b.Sources, Connections: connections,
	}
}

// recent is the latest result of something costly.
type recent[T any] struct {
	mu    sync.Mutex // guards the rest, and is held while taking a new one
	taken time.Time
	value T
}

func (r *recent[T]) get(lasts time.Duration, take func() T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.taken) > lasts {
		r.value = take()
		r.taken = time.Now()
	}
	return r.value
}

func (a *agent) connections() reset.Census {
	return a.census.get(censusLasts, func() reset.Census {
		var apiservers []netip.AddrPort
		for _, b := range a.latest.Load().Backends {
			apiservers = append(apiservers, b.Address)
		}
		census, err := a.sockets().Census(apiservers...)
		a.warnings.Warn("sockets-unreadable", err, "run the agent privileged and with hostPID, on a kernel with sock_diag")
		return census
	})
}

func (a *agent) sockets() reset.Node {
	cgroup, _ := a.hooks.state()
	if cgroup = cmp.Or(cgroup, a.Cgroup); cgroup == "" {
		cgroup, _ = loader.LookForCgroup() // without one, no pod has come through our hooks
	}
	return reset.Node{Maps: a.pins.Maps(), Cgroup: cgroup, Pins: a.BPFFS}
}
