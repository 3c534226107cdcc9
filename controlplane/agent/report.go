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
	// A count of sockets visits every pod, so callers share one for this long.
	censusLasts = 250 * time.Millisecond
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
	connections := a.connections()
	plan := a.latest.Load()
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
	for _, b := range plan.Backends {
		report.Backends = append(report.Backends, status.Backend{
			Address: b.Address, Node: b.Node, State: b.State, Reason: b.Reason,
			Since: a.wallTime(b.Since), Sources: b.Sources, Connections: connections[b.Address],
		})
	}
	return report
}

// census is the latest count of sockets.
type census struct {
	mu     sync.Mutex // guards the rest, and is held while counting
	taken  time.Time
	counts map[netip.AddrPort]int
}

func (a *agent) connections() map[netip.AddrPort]int {
	c := &a.census
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.taken) > censusLasts {
		var err error
		c.counts, err = a.sockets().Connections()
		c.taken = time.Now()
		a.warnings.Warn("sockets-unreadable", err, "run the agent privileged and with hostPID, on a kernel with sock_diag")
	}
	return c.counts
}

func (a *agent) sockets() reset.Node {
	cgroup, _ := a.hooks.state()
	if cgroup = cmp.Or(cgroup, a.Cgroup); cgroup == "" {
		cgroup, _ = loader.LookForCgroup() // without one, no pod has come through our hooks
	}
	return reset.Node{Maps: a.pins.Maps(), Cgroup: cgroup}
}
