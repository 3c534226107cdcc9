package agent

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apivip/apivip/controlplane/host/config"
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
	agent    *agent
	again    wakeup
	watching sync.Once   // for new cgroups
	filled   atomic.Bool // the maps can carry the traffic alone

	mu      sync.Mutex // guards what follows
	cgroup  string     // once attached
	problem error
}

func newHooks(a *agent) *hooks {
	return &hooks{agent: a, again: newWakeup(), problem: errors.New("starting")}
}

func (h *hooks) recheck() { h.again.notify() }

func (h *hooks) state() (cgroup string, problem error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.cgroup, h.problem
}

func (h *hooks) keep(ctx context.Context) {
	for ctx.Err() == nil {
		pause := verifyEvery
		if cfg := h.agent.config.Load(); cfg.Settings.Mode != model.Observe && h.check(ctx, cfg.Attach) != nil {
			pause = verifyRetry
		}
		h.again.wait(ctx, pause)
	}
}

// check attaches each time, in case someone has detached a link.
func (h *hooks) check(ctx context.Context, where config.Attach) error {
	a := h.agent
	links := a.pins.LinksMade()
	cgroup, targets, err := a.attach(a.pins, where)
	if a.pins.LinksMade() != links {
		a.tracking.doubt()
	}
	if err == nil {
		a.packets.apply(ctx, targets) // before the last release's is retired
	}
	if err == nil && h.filled.Load() {
		err = a.packets.retire(ctx)
	}
	if err == nil {
		err = a.routes.Verify()
	}
	if where != config.AttachRoot && cgroup != "" {
		h.watching.Do(func() {
			a.tasks.Go(func() {
				a.warnings.Warn(problem.CgroupsUnwatched, loader.WatchChildren(ctx, cgroup, h.recheck))
			})
		})
	}

	if _, before := h.state(); err == nil && before != nil {
		debug.FreeOSMemory() // loading the programs takes more than all that follows
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case err == nil && h.problem != nil:
		a.Log.Info("ready: dials to the VIPs are steered", "cgroup", cgroup, "attach", where)
		a.tracking.toSweep.notify()
	case err != nil && (h.problem == nil || h.problem.Error() != err.Error()):
		a.Log.Warn("not ready", "reason", err)
	}
	h.cgroup, h.problem = cgroup, err
	return err
}

// attach returns the cgroup above the node's processes, even with an error, and
// those on which sockets are followed.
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
