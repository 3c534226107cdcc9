package heartbeat

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	// A report of a fault waits this long for the Node's UID, and is then written without an owner.
	ownerTimeout = 300 * time.Millisecond
	firstRetry   = 250 * time.Millisecond
	lastRetry    = 10 * time.Second
	// An admission webhook may hold a write for 30 s.
	longestPatience = 35 * time.Second
)

// Writer publishes the core's report in this machine's Lease.
type Writer struct {
	dialer client.Dialer
	warn   model.Warner
	now    func() model.Instant // the core's clock

	mu      sync.Mutex // guards these three
	wanted  model.Heartbeat
	abort   context.CancelFunc // cancels the writing of the previous report
	writing bool

	// Only Run uses these.
	client *client.Client // kept, so that a new report waits for no handshake
	owner  types.UID
	// patience is how long a write is given. It grows while writes are held up, as by a dead webhook.
	patience time.Duration
}

// NewWriter returns a writer that has no report yet.
func NewWriter(dialer client.Dialer, warn model.Warner, now func() model.Instant) *Writer {
	return &Writer{dialer: dialer, warn: warn, now: now, abort: func() {}, patience: model.HeartbeatWriteTimeout}
}

// Set gives the writer the latest report, and never blocks. A new sample alone waits
// for the write in flight, as samples may come faster than writes end.
func (w *Writer) Set(heartbeat model.Heartbeat) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.writing {
		w.wanted.Sample = heartbeat.Sample
	}
	if !heartbeat.Same(w.wanted) {
		w.abort()
	}
	w.wanted = heartbeat
}

// Run writes each new report at once, and renews it slowly, until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	for ctx.Err() == nil {
		current, abort := context.WithCancel(ctx)
		w.mu.Lock()
		speaks := w.wanted.Report.Sequence != 0
		w.abort = abort
		w.mu.Unlock()

		if speaks {
			w.keep(current)
		}
		<-current.Done()
	}
	if w.client != nil {
		w.client.Close()
	}
}

func (w *Writer) keep(ctx context.Context) {
	client.Repeat(ctx, model.HeartbeatPeriod, client.Backoff(firstRetry, lastRetry), func() error {
		err := w.writeSomewhere(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		unwritten := problem.HeartbeatUnwritten
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			unwritten = problem.HeartbeatForbidden
		}
		w.warn(unwritten, err)
		return err
	})
}

func (w *Writer) writeSomewhere(ctx context.Context) error {
	w.mu.Lock()
	heartbeat := w.wanted // if the report has changed meanwhile, ctx has been cancelled
	w.writing = true
	w.mu.Unlock()
	defer w.wrote(heartbeat.Sample)

	err := errors.New("no backend is known")
	for _, backend := range heartbeat.Via {
		err = w.write(ctx, backend, heartbeat)
		// Every other backend would refuse it too.
		if err == nil || ctx.Err() != nil || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			break
		}
		if errors.Is(err, context.DeadlineExceeded) {
			w.patience = min(3*w.patience, longestPatience)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write the heartbeat: %w", err)
	}
	return nil
}

// wrote starts the next write at once if a newer sample has been waiting.
func (w *Writer) wrote(sample model.Sample) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writing = false
	if w.wanted.Sample != sample {
		w.abort()
	}
}

func (w *Writer) write(ctx context.Context, backend netip.AddrPort, heartbeat model.Heartbeat) error {
	report := heartbeat.Report
	ctx, cancel := context.WithTimeout(ctx, w.patience) // and then the next backend is tried
	defer cancel()
	if w.client == nil || w.client.Backend != backend {
		if w.client != nil {
			w.client.Close()
		}
		w.client = w.dialer.Client(backend)
	}
	// The owner comes first, as some clusters let an agent set one only on a new Lease.
	if report.Health == model.Ready {
		w.findOwner(ctx, report.Node)
	} else if w.owner == "" {
		briefly, cancel := context.WithTimeout(ctx, ownerTimeout)
		w.findOwner(briefly, report.Node)
		cancel()
	}
	lease := encode(report, w.owner, time.Now())
	describe(lease, heartbeat)
	if w.patience == model.HeartbeatWriteTimeout { // readers allow for no longer a delay than that
		addSample(lease, heartbeat.Sample, w.now())
	}
	began := time.Now()
	err := w.client.Apply(ctx, leasesPath, lease)
	if err == nil && time.Since(began) < model.HeartbeatWriteTimeout/2 {
		w.patience = model.HeartbeatWriteTimeout
	}
	return err
}

// findOwner looks up the Node's UID. If the Node is gone it keeps the old UID, so that the Lease is deleted too.
func (w *Writer) findOwner(ctx context.Context, name string) {
	var node corev1.Node
	if w.client.Read(ctx, client.NodesPath+"/"+name, nil, &node) == nil {
		w.owner = node.UID
	}
}
