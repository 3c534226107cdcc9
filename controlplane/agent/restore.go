package agent

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/apivip/apivip/controlplane/decide"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/kernel/packets"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
)

// Restore programs the kernel as a new agent would before its first probe: from
// the state directory, with no network and no credentials. Routes that are in the
// kernel already stay as they are, unless the node has left their cluster.
func Restore(ctx context.Context, places Places, hostRoot string, log *slog.Logger) error {
	cfg, cfgErr := config.Stored(places.StateDir)
	_, memory, stateErr := state.Open(places.StateDir)
	if err := errors.Join(cfgErr, stateErr); err != nil {
		log.Warn("the state directory is damaged; restoring from what can be read", "error", err)
	}
	switch {
	// Mode observe leaves a node as it is, and a reboot must not change that.
	case cfg.Settings.Mode == model.Observe && !memory.Steered:
		log.Info("nothing to restore: this node has only been observed")
		return nil
	case len(memory.Backends) == 0:
		log.Info("nothing to restore: no backend is remembered", "dir", places.StateDir)
		return stateErr
	}

	pins, err := loader.Open(places.BPFFS)
	if errors.Is(err, loader.ErrLocked) {
		log.Info("nothing to restore: an agent is running")
		return nil
	}
	if err != nil {
		return err
	}
	defer pins.Close()
	path, err := routes.New(pins.Maps())
	if err != nil {
		return err
	}
	found := kubelet.FindAgain(hostRoot, "", memory.Cluster.Kubeconfig)
	if err := errors.Join(found.Err, found.CAErr); err != nil {
		log.Warn("cannot check which cluster this node belongs to", "error", err)
	}
	// Only the second test may ask DNS, which can be slow at boot.
	if joined := found.Cluster(); decide.Rejoined(memory, joined, false) && !readKubelet(ctx, found, cfg.Settings, memory).needsVIP {
		log.Info("nothing to restore: "+errRejoined.Error(), "before", memory.Cluster.Server, "now", joined.Server)
		return path.Apply(nil)
	}
	inherited, err := routes.Routes(pins.Maps())
	if err != nil {
		return err
	}

	now := model.Instant(time.Second)
	plan := decide.New(decide.Start{Now: now, Settings: cfg.Settings, Memory: memory, Inherited: inherited}).Step(now, decide.AfterReboot(memory, found.Left))
	// An agent may never start, so until one does, the hooks behave as they do when no agent runs.
	if err := errors.Join(path.Apply(plan.Routes), path.Lapse()); err != nil {
		return err
	}
	if cfg.Attach != config.AttachRoot {
		if err := places.makeCgroup(memory.KubeletCgroup); err != nil {
			log.Warn("cannot create kubelet's cgroup; kubelet may not reach the VIPs until the agent runs", "error", err)
		}
	}
	cgroup, targets, err := places.attach(pins, cfg.Attach)
	if err != nil {
		return err
	}
	packetPath := packets.Path{Pins: pins, Cut: sockets.Node{Maps: pins.Maps(), Cgroup: cgroup, Pins: places.BPFFS}.Release}
	defer packetPath.Close()
	// A config that could not be read is no reason to take anything away.
	if cfg.PacketPath.Used() {
		if err := packetPath.Apply(cfg.PacketPath, targets); err != nil {
			log.Warn("the packet path is only partly attached; the agent will retry when it starts", "error", err)
		}
	}
	for _, route := range plan.Routes {
		if route.Waits != "" {
			log.Info("not restored", "vip", route.VIP, "reason", route.Waits)
			continue
		}
		log.Info("restored", "vip", route.VIP, "backends", route.Node)
	}
	return nil
}

// makeCgroup makes a child of the root, so that it can be hooked before its
// processes start. systemd and kubelet accept a cgroup that exists already.
func (p Places) makeCgroup(name string) error {
	root, err := p.root()
	if err != nil || name == "" {
		return err
	}
	return os.MkdirAll(filepath.Join(root, name), 0o755)
}
