package decide

import (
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
	if e.Picture == nil || p.reports {
		return
	}
	for _, event := range c.relay.Unpack(e.Picture, before, c.held(), p.now) {
		c.believe(event)
	}
	for _, address := range e.Picture.Doubted {
		if b := p.find(address); b != nil {
			b.server.report.readyUntil = 0 // it is probed as if it had no heartbeat, until that is renewed
		}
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
// is cut off from its peers looks like that, because its agent cannot write the bad news.
func (c *cluster) doubts(b *backend) bool {
	p := c.pool
	return b.served() && !b.isOutsider() && !p.isHere(b) && b.health.State() == health.Failed && b.server.report.saysReady(p.now) && p.shared.calm(p.now)
}
