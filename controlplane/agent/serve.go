package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	// The loop wakes at least once a second, so it is stuck if it is this late.
	stuckAfter  = 30 * time.Second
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
		return fmt.Errorf("%s: %w; stop what uses that address, or pass another", flag, err)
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
			a.Log.Error("cannot serve HTTP; restart the agent", "address", address, "error", err)
		}
	})
	return nil
}

func (a *agent) healthy() error {
	if late := a.now().Sub(a.latest.Load().Wake); late > stuckAfter {
		return fmt.Errorf("the agent's loop has not run for %s; restart the agent", late.Round(time.Second))
	}
	return nil
}

func (a *agent) ready() error { return a.readyAt(a.latest.Load()) }

func (a *agent) readyAt(at *snapshot) error {
	if at.Mode != model.Observe {
		return a.hooks.fault()
	}
	// Nothing is translated in this mode, so the agent is ready once it has a backend to observe.
	if !at.hasActive() {
		return errors.New("no backend is active")
	}
	return nil
}

// working reports whether dials are translated, to a backend that is active.
func (a *agent) working() bool {
	at := a.latest.Load()
	return at.Mode != model.Observe && a.readyAt(at) == nil && at.hasActive()
}
