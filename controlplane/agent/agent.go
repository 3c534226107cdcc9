// Package agent wires the adapters to the decision core, and runs the one loop.
//
// Adapters send events from their own goroutines. The loop hands each to the
// core and carries out the plan. It writes the routes itself, as all else must
// come after that; whatever could block, it leaves to another goroutine.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apivip/apivip/controlplane/api/metrics"
	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/cluster/etcd"
	"github.com/apivip/apivip/controlplane/cluster/heartbeat"
	"github.com/apivip/apivip/controlplane/cluster/probe"
	"github.com/apivip/apivip/controlplane/decide"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/kernel/packets"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// Places says where apivip keeps its things on a node.
type Places struct {
	StateDir string
	BPFFS    string
	Cgroup   string // empty to find it
}

// Options are the flags of `apivip run`.
type Options struct {
	Places
	Config         string
	Kubeconfig     string
	NodeName       string
	Heartbeat      bool
	EtcdLayout     string
	Listen         string
	MetricsListen  string
	InstallRestore bool
	HostRoot       string

	Version string
	Log     *slog.Logger
}

type agent struct {
	Options
	started  time.Time
	warnings *status.Warnings
	metrics  *metrics.Metrics
	history  status.History

	pins            *loader.Pins
	routes          *routes.Table
	hooks           *hooks
	packets         *packetPath
	survey          *survey
	endpoints       *endpoints
	tracking        *tracking
	recording       *recording
	turns           turns
	newVIPs         wakeup // for the survey
	serversChanged  wakeup // for announce
	bootNeedChanged wakeup // for installRestore
	prober          *probe.Prober
	watchConns      [2]*client.WatchConn // for the heartbeats
	sources         *client.WatchConn    // shares the first
	reading         latestValue[model.Reading]
	etcd            *etcd.Member // these two are nil without --heartbeat
	writer          *heartbeat.Writer
	toSave          latestValue[model.Memory]
	census          recentCensus

	tasks    sync.WaitGroup
	events   chan model.Event
	requests chan request
	done     <-chan struct{}
	stop     context.CancelCauseFunc

	// The loop's own.
	core    *decide.Core
	drains  jobs[model.Eviction]
	moves   jobs[model.MoveOrder]
	applied []model.Route
	renewed time.Time // the lease
	synced  bool      // whether the kernel holds what applied says

	config atomic.Pointer[config.Config] // the one in force
	latest atomic.Pointer[model.Plan]    // the last one carried out
}

// Run is the agent. It returns nil when ctx ends, and leaves traffic as it is.
func Run(ctx context.Context, options Options) error {
	err := run(ctx, options, false)
	for errors.Is(err, errRejoined) {
		err = run(ctx, options, true)
	}
	return err
}

// run is the agent for as long as the node stays in one cluster.
func run(ctx context.Context, options Options, rejoined bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a := &agent{
		Options:         options,
		started:         time.Now(),
		warnings:        status.NewWarnings(options.Log),
		newVIPs:         newWakeup(),
		serversChanged:  newWakeup(),
		turns:           turns{given: newWakeup()},
		toSave:          newLatestValue[model.Memory](),
		reading:         newLatestValue[model.Reading](),
		events:          make(chan model.Event, 256),
		requests:        make(chan request),
		drains:          jobs[model.Eviction]{},
		moves:           jobs[model.MoveOrder]{},
		done:            ctx.Done(),
		bootNeedChanged: newWakeup(),
		stop:            cancel,
	}

	a.recording = &recording{agent: a, changed: newWakeup()}
	a.warnings.Changed = a.recording.changed.notify

	reloader := &config.Reloader{Path: a.Config, StateDir: a.StateDir, Guard: a.guard, Warn: a.warnings.Warn}
	// What a typing mistake can break comes before the kernel is touched.
	if err := reloader.Check(); err != nil {
		return err
	}
	if err := etcd.Layout(a.EtcdLayout).Check(); err != nil {
		return fmt.Errorf("--etcd-layout: %w", err)
	}
	credentials, err := client.LoadCredentials(a.Kubeconfig, func(err error) {
		a.warnings.Warn(problem.CredentialsUnreadable, err)
	})
	if err != nil {
		return err
	}

	if a.pins, err = loader.Open(a.BPFFS); err != nil {
		return err
	}
	defer a.pins.Close()
	a.packets = newPacketPath(a)
	defer a.packets.path.Close()
	defer a.tasks.Wait()
	defer cancel(nil)

	a.hooks, a.endpoints, a.tracking = newHooks(a), newEndpoints(a), newTracking(a)
	cfg, err := reloader.Start()
	if err != nil {
		return err
	}
	if err := a.start(ctx, cfg, credentials, rejoined); err != nil {
		return err
	}
	a.tasks.Go(func() { a.followConfig(ctx, reloader, credentials) })
	a.Log.Info("running", "version", a.Version, "node", a.NodeName, "mode", cfg.Settings.Mode)
	a.loop(ctx)
	if errors.Is(context.Cause(ctx), errRejoined) {
		return errors.Join(errRejoined, a.routes.Apply(nil))
	}
	a.Log.Info("stopping; the VIPs stay as they are")
	return nil
}

// start builds the core and sets every adapter going.
func (a *agent) start(ctx context.Context, cfg config.Config, credentials *client.Credentials, rejoined bool) error {
	a.config.Store(&cfg)
	var err error
	if a.routes, err = routes.New(a.pins.Maps()); err != nil {
		return err
	}
	store, memory, damage := state.Open(a.StateDir)
	a.warnings.Warn(problem.StateUnreadable, damage)
	memory, kubelet, err := a.recall(ctx, memory, rejoined)
	if err != nil {
		return err
	}
	if a.applied, err = routes.Routes(a.pins.Maps()); err != nil {
		return err
	}
	memory.Answers = append(memory.Answers, newAnswers(cfg.Settings.NamedVIPs, memory.Answers)...)
	start := decide.Start{Now: a.now(), Seed: rand.Uint64(), Settings: cfg.Settings, Memory: memory, Inherited: a.applied, Node: a.NodeName}
	if a.Heartbeat {
		start.Incarnation = fmt.Sprintf("%016x", rand.Uint64())
	}
	a.core = decide.New(start)
	a.latest.Store(&model.Plan{Mode: cfg.Settings.Mode, Memory: memory, Wake: a.now()})

	dialer := client.Dialer{Credentials: credentials, Bypass: a.routes.Bypass}
	dialer.Doubted = func(ip netip.Addr) bool { return !slices.Contains(a.latest.Load().Trusted, ip) }
	a.prober = probe.New(dialer, a.send)
	a.watchConns = [2]*client.WatchConn{client.NewWatchConn(dialer), client.NewWatchConn(dialer)}
	a.sources = a.watchConns[0].Share()
	a.metrics = metrics.New(a.report, a.pins.Maps().SocketCounters)
	a.metrics.AddPacketPath(func() (maps.PacketCounters, error) { return packets.Counters(a.BPFFS) })
	if err := a.serve(ctx); err != nil {
		return err
	}

	a.startHeartbeats(ctx, cfg.Etcd, dialer)

	// The first routes come before the hooks, and spare what other programs hold.
	a.survey = newSurvey(a, memory, kubelet)
	plan := a.core.Step(a.now(), a.survey.first())
	a.execute(ctx, &plan)

	a.tasks.Go(func() { a.survey.keep(ctx) })
	a.tasks.Go(func() { a.survey.keepProbing(ctx, dialer) })
	a.tasks.Go(func() { a.survey.followKubelet(ctx) })
	a.tasks.Go(func() { a.endpoints.keep(ctx, dialer) })
	a.tasks.Go(func() { a.tracking.keep(ctx) })
	a.tasks.Go(func() { a.readSources(ctx) })
	a.tasks.Go(func() { a.recording.followOwnNode(ctx) })
	a.tasks.Go(func() { a.recording.keep(ctx) })
	a.tasks.Go(func() { a.serveRootSocket(ctx) })
	a.tasks.Go(func() { discovery.Locate(ctx, a.send) })
	a.tasks.Go(func() { a.hooks.keep(ctx) })
	a.tasks.Go(func() { a.packets.keep(ctx) })
	a.tasks.Go(func() { a.save(ctx, store, damage != nil) })
	a.tasks.Go(func() {
		a.warnings.Warn(problem.KernelEvents, a.routes.Hints(ctx, a.send))
	})
	if a.Heartbeat {
		a.tasks.Go(func() { a.announce(ctx) })
	}
	if a.InstallRestore {
		a.tasks.Go(func() { a.installRestore(ctx) })
	}
	return nil
}

func (a *agent) send(event model.Event) {
	select {
	case a.events <- event:
	case <-a.done:
	}
}

// now reads the core's clock, which starts above zero.
func (a *agent) now() model.Instant { return model.Instant(time.Since(a.started) + time.Second) }

// wallTime is for people to read.
func (a *agent) wallTime(i model.Instant) time.Time {
	return a.timeOf(i).Truncate(time.Millisecond)
}
