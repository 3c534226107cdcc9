package agent

import (
	"context"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/packets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/maps"
)

// packetPath keeps the packet path as the config wants it. The socket hooks work
// without it, so its faults are warnings, and leave the agent ready.
type packetPath struct {
	agent    *agent
	again    wakeup
	watching sync.Once // the interfaces

	mu      sync.Mutex // guards what follows
	path    packets.Path
	cgroups []string // those of the socket hooks, once they are attached
	failed  bool
	ticker  *time.Ticker
	stopped bool // the ticker
}

func newPacketPath(a *agent) *packetPath {
	return &packetPath{agent: a, again: newWakeup(), ticker: time.NewTicker(packets.CollectEvery), path: packets.Path{
		Pins: a.pins,
		Cut:  func(flows []maps.Flow) error { return a.sockets().Release(flows) },
	}}
}

func (p *packetPath) recheck() { p.again.notify() }

func (p *packetPath) keep(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.again:
			p.apply(ctx, nil)
		case <-p.ticker.C:
			p.collect()
		}
	}
}

func (p *packetPath) collect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.agent.config.Load().Settings.Mode != model.Observe {
		p.agent.warnings.Warn(problem.FlowsUncollected, p.path.Collect(0))
	}
	if p.failed || p.path.Outdated() {
		p.recheck()
	}
	p.stopTickerIfOff()
}

// stopTickerIfOff keeps a node without the packet path from waking for it.
func (p *packetPath) stopTickerIfOff() {
	off := !p.failed && !p.path.On()
	if off {
		p.ticker.Stop()
	} else if p.stopped {
		p.ticker.Reset(packets.CollectEvery)
	}
	p.stopped = off
}

// retire removes what other layouts left, as far as this one has taken over. Call
// it once the socket hooks are attached and the maps are filled.
func (p *packetPath) retire(ctx context.Context) error {
	if !p.agent.pins.HasOtherLayouts() {
		return nil
	}
	p.apply(ctx, nil) // the last may have come before the backends, and so have missed their links
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.agent.pins.Retire(p.path.Unserved)
}

// apply takes the cgroups of the socket hooks, or nil for the same as before.
func (p *packetPath) apply(ctx context.Context, cgroups []string) {
	a := p.agent
	p.mu.Lock()
	defer p.mu.Unlock()
	if cgroups != nil {
		p.cgroups = cgroups
	}
	cfg := a.config.Load()
	if cfg.Settings.Mode == model.Observe || p.cgroups == nil {
		return
	}
	if cfg.PacketPath.Used() {
		p.watching.Do(func() {
			a.tasks.Go(func() {
				a.warnings.Warn(problem.LinksUnwatched, packets.WatchLinks(ctx, p.recheck))
			})
		})
	}
	err := p.path.Apply(cfg.PacketPath, p.cgroups)
	if p.failed && err == nil {
		a.hooks.recheck() // which retires what another layout has had to keep
	}
	p.failed = err != nil
	p.stopTickerIfOff()
	a.warnings.Warn(problem.PacketPath, err)
}
