package agent

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/loader"
)

const (
	verifyEvery = 30 * time.Second
	verifyRetry = time.Second
)

// hooks keeps the programs attached, and knows whether they work. A fault here
// does not end the agent: it stays up to say why it is not ready.
type hooks struct {
	sockets *nodeSockets
	routes  *routes.Table
	packets *packetPath
	latest  func() *snapshot
	send    func(model.Event)
	warn    model.Warner
	log     *slog.Logger
	tasks   *sync.WaitGroup

	again    wakeup
	watching sync.Once             // for new cgroups
	filled   atomic.Bool           // the maps can carry the traffic alone
	verdict  atomic.Pointer[error] // of the latest check
}

func (h *hooks) recheck() { h.again.notify() }

func (h *hooks) noteFilled() {
	wasFilled := h.filled.Swap(true)
	if !wasFilled {
		h.recheck()
	}
}

// fault returns why the hooks do not work, or nil if they do.
func (h *hooks) fault() error {
	if verdict := h.verdict.Load(); verdict != nil {
		return *verdict
	}
	return errors.New("starting")
}

func (h *hooks) keep(ctx context.Context) {
	for ctx.Err() == nil {
		pause, cfg := verifyEvery, h.latest().config
		if cfg.Settings.Mode != model.Observe {
			h.check(ctx, cfg.Attach)
			if h.fault() != nil {
				pause = verifyRetry
			}
		}
		h.again.wait(ctx, pause)
	}
}

// check attaches each time, in case someone has detached a link.
func (h *hooks) check(ctx context.Context, where config.Attach) {
	pins := h.sockets.pins
	links := pins.LinksMade()
	cgroup, targets, err := h.sockets.places.attach(pins, where)
	h.warn(problem.CgroupsUnhooked, pins.ChildErr())
	reattached := pins.LinksMade() != links
	if reattached {
		h.sockets.tracker.Doubt()
	}
	if err == nil {
		h.packets.apply(ctx, targets) // before the previous release's packet path is retired
	}
	if err == nil && h.filled.Load() {
		err = h.packets.retire(ctx)
	}
	if err == nil {
		err = h.routes.Verify()
	}
	if where != config.AttachRoot && cgroup != "" {
		h.watching.Do(func() {
			h.tasks.Go(func() { h.warn(problem.CgroupsUnwatched, loader.WatchChildren(ctx, cgroup, h.recheck)) })
		})
	}

	before := h.fault()
	switch {
	case err == nil && before != nil:
		debug.FreeOSMemory() // loading the programs takes more memory than anything later
		h.log.Info("ready: dials to the VIPs are steered", "cgroup", cgroup, "attach", where)
	case err != nil && (before == nil || before.Error() != err.Error()):
		h.log.Warn("not ready", "reason", err)
	}
	h.sockets.hooked.Store(&cgroup)
	h.verdict.Store(&err)
	if reattached || (err == nil) != (before == nil) {
		h.send(model.HooksChecked{Ready: err == nil, Reattached: reattached})
	}
}

// attach returns the cgroup above the node's processes, even with an error, and
// the cgroups in which sockets are tracked.
func (p Places) attach(pins *loader.Pins, where config.Attach) (cgroup string, targets []string, err error) {
	if cgroup, err = p.root(); err != nil {
		return "", nil, err
	}
	targets, err = pins.Attach(cgroup, loader.Placement(where))
	return cgroup, targets, err
}

// root returns the cgroup above the node's processes.
func (p Places) root() (string, error) {
	if p.Cgroup != "" {
		return p.Cgroup, nil
	}
	return loader.FindCgroup()
}
