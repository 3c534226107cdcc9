package decide

import (
	"slices"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/decide/relay"
	"github.com/apivip/apivip/controlplane/model"
)

// heartbeatHeard takes a heartbeat's three parts: its snapshot of the cluster, its report, and its sample
// of the requests in flight. It reports whether that sample is new evidence.
func (c *cluster) heartbeatHeard(e model.Reported) (sampled bool) {
	c.takePicture(e)
	c.reported(e)
	return c.sampleHeard(e)
}

func (c *cluster) takePicture(e model.Reported) {
	p := c.pool
	if e.Age >= relay.HeartbeatLasts || p.find(e.Report.Address) == nil {
		return
	}
	before := c.relay.Hear(e, p.now)
	if e.Picture == nil {
		return
	}
	if !p.reports {
		for _, event := range c.relay.Unpack(e.Picture, before, c.held(), p.now) {
			c.believe(event)
		}
	}
	if b := p.find(e.Report.Address); b != nil {
		b.server.report.selfDoubts = slices.Contains(e.Picture.Doubted, b.address)
	}
	for _, b := range p.where(func(b *backend) bool { return slices.Contains(e.Picture.Doubted, b.address) && !p.isLocal(b) }) {
		// A doubt is no verdict. This node looks for itself, and not in the same instant as all others.
		if b.healthy() && !b.server.report.doubted(p.now) {
			p.dialSoon(b, p.now.Add(p.randomWait(p.budget.Jitter())))
			b.schedule.VisitSoon(p.now)
		}
		b.server.report.doubtedAt = p.now
	}
}

func (c *cluster) held() relay.Held {
	listed, heard := c.pool.named[model.SourceEndpoints]
	return relay.Held{Listed: listed, HeardListed: heard, Machines: c.labelled, Reading: c.pool.reading}
}

// picture returns the snapshot that this agent relays. It is nil until the agent has read the sources, and after it has lost them.
func (c *cluster) picture() *model.Picture {
	p := c.pool
	listed, heardSlice := p.named[model.SourceEndpoints]
	if !heardSlice || !c.heardNodes || len(p.service) == 0 {
		return nil
	}
	return c.relay.Stamp(model.Picture{
		Nodes: p.budget.Nodes(), Service: p.service, Identities: p.named[model.SourceIdentity], Hosts: c.hosts,
		Listed: listed, Machines: c.nodes, Doubted: addresses(p.where(c.doubts)),
	}, p.now)
}

// doubts reports whether a server fails this agent's probes while its heartbeat still says ready. A server that
// is cut off from its peers looks like that, because its agent cannot write the bad news. So does this
// agent's own server while it is merely slow or closed, which is no reason to cut its clients.
func (c *cluster) doubts(b *backend) bool {
	p := c.pool
	fails := b.health.State() == health.Failed || b.entrance.test.Failing() && b.passing() && !p.lossy()
	return fails && b.served() && !b.isOutsider() && (p.isLocal(b) || !p.isHere(b)) && b.server.report.saysReady(p.now) && p.shared.calm(p.now)
}
