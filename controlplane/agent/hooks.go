package agent

import (
	"context"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/apivip/apivip/controlplane/host/clock"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/kernel/packets"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/loader"
)

// hooks attaches the socket hooks and the packet path. The core orders one of its jobs at a time.
type hooks struct {
	sockets *nodeSockets
	routes  *routes.Table
	warn    model.Warner
	log     *slog.Logger

	path       packets.Path
	cgroups    []string // those of the socket hooks, once they are attached
	pathFailed bool
}

// check attaches each time, in case someone has detached a link. A fault does not end
// the agent: it stays up to say why it is not ready.
func (h *hooks) check(task model.CheckHooks, at *snapshot, send func(model.Event)) model.HooksChecked {
	pins, where := h.sockets.pins, at.config.Attach
	links := pins.LinksMade()
	cgroup, targets, err := h.sockets.places.attach(pins, where)
	h.sockets.hooked.Store(&cgroup)
	h.warn(problem.CgroupsUnhooked, pins.ChildErr())
	h.warn(problem.StreamsUnseen, pins.EgressErr())
	checked := model.HooksChecked{Unrouted: !at.routed, Reattached: pins.LinksMade() != links}
	if checked.Reattached {
		h.sockets.tracker.Doubt()
	}
	if where != config.AttachRoot {
		checked.Parent = cgroup
	}
	if err == nil {
		h.cgroups = targets
		send(h.applyPackets(at)) // before the previous release's packet path is retired
	}
	if err == nil && task.Retire && at.routed {
		err = pins.Retire(h.path.Unserved)
	}
	if err == nil {
		err = h.routes.Verify()
	}
	if err != nil {
		checked.Fault = err.Error()
	}

	switch {
	case checked.Fault == at.NotReady:
	case err != nil:
		h.log.Warn("not ready", "reason", err)
	default:
		debug.FreeOSMemory() // loading the programs takes more memory than anything later
		h.log.Info("ready: dials to the VIPs are steered", "cgroup", cgroup, "attach", where)
	}
	return checked
}

// applyPackets only warns of a fault, as the socket hooks work without the packet path.
func (h *hooks) applyPackets(at *snapshot) model.PacketsTended {
	if h.cgroups != nil {
		err := h.path.Apply(at.config.PacketPath, h.cgroups)
		h.warn(problem.PacketPath, err)
		h.pathFailed = err != nil
	}
	return model.PacketsTended{On: h.path.On(), Failed: h.pathFailed}
}

func (h *hooks) collectFlows() model.PacketsTended {
	h.warn(problem.FlowsUncollected, h.path.Collect(0))
	return model.PacketsTended{On: h.path.On(), Failed: h.pathFailed, Outdated: h.pathFailed || h.path.Outdated()}
}

func (h *hooks) watchCgroups(ctx context.Context, task model.WatchCgroups, send func(model.Event)) {
	h.warn(problem.CgroupsUnwatched, loader.WatchChildren(ctx, task.Parent, coalesce(ctx, send, model.CgroupsChanged{})))
}

func (h *hooks) watchLinks(ctx context.Context, send func(model.Event)) {
	h.warn(problem.LinksUnwatched, packets.WatchLinks(ctx, coalesce(ctx, send, model.LinksChanged{})))
}

// coalesce returns a function that sends the event, but only once for a burst of calls.
func coalesce(ctx context.Context, send func(model.Event), event model.Event) func() {
	const burst = 20 * time.Millisecond
	wanted := make(chan struct{}, 1)
	go func() {
		for clock.Sleep(ctx, burst) {
			select {
			case <-wanted:
				send(event)
			case <-ctx.Done():
			}
		}
	}()
	return func() {
		select {
		case wanted <- struct{}{}:
		default:
		}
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
