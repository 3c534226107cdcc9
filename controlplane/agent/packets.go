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
	latest    func() *snapshot
	warn      model.Warner
	tasks     *sync.WaitGroup
	recovered func() // called when the packet path works again after a failure

	again    wakeup
	watching sync.Once // for new interfaces

	mu      sync.Mutex // guards what follows
	path    packets.Path
	cgroups []string // those of the socket hooks, once they are attached
	failed  bool
	ticker  *time.Ticker
	stopped bool // the ticker is stopped
}

func newPacketPath(sockets *nodeSockets, latest func() *snapshot, tasks *sync.WaitGroup, recovered func()) *packetPath {
	return &packetPath{
		latest: latest, warn: sockets.warn, tasks: tasks, recovered: recovered,
		again: newWakeup(), ticker: time.NewTicker(packets.CollectEvery),
		path: packets.Path{Pins: sockets.pins, Cut: func(flows []maps.Flow) error { return sockets.node().Release(flows) }},
	}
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
	if p.latest().config.Settings.Mode != model.Observe {
		p.warn(problem.FlowsUncollected, p.path.Collect(0))
	}
	if p.failed || p.path.Outdated() {
		p.recheck()
	}
	p.stopTickerIfOff()
}

// stopTickerIfOff keeps the agent from waking up for a packet path that is not in use.
func (p *packetPath) stopTickerIfOff() {
	off := !p.failed && !p.path.On()
	if off {
		p.ticker.Stop()
	} else if p.stopped {
		p.ticker.Reset(packets.CollectEvery)
	}
	p.stopped = off
}

// retire removes the programs of other map layouts, wherever this layout has taken over. Call
// it once the socket hooks are attached and the maps are filled.
func (p *packetPath) retire(ctx context.Context) error {
	if !p.path.Pins.HasOtherLayouts() {
		return nil
	}
	p.apply(ctx, nil) // the last call may have come before the backends were known, and missed their interfaces
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.path.Pins.Retire(p.path.Unserved)
}

// apply takes the cgroups of the socket hooks, or nil for the same as before.
func (p *packetPath) apply(ctx context.Context, cgroups []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cgroups != nil {
		p.cgroups = cgroups
	}
	cfg := p.latest().config
	if cfg.Settings.Mode == model.Observe || p.cgroups == nil {
		return
	}
	if cfg.PacketPath.Used() {
		p.watching.Do(func() {
			p.tasks.Go(func() {
				p.warn(problem.LinksUnwatched, packets.WatchLinks(ctx, p.recheck))
			})
		})
	}
	err := p.path.Apply(cfg.PacketPath, p.cgroups)
	if p.failed && err == nil {
		p.recovered() // another layout's programs may have stayed because of the failure
	}
	p.failed = err != nil
	p.stopTickerIfOff()
	p.warn(problem.PacketPath, err)
}
