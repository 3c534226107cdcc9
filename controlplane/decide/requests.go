package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/decide/requests"
	"github.com/apivip/apivip/controlplane/model"
)

// sampleHeard reports whether the heartbeat has a sample that is new evidence.
func (c *cluster) sampleHeard(e model.Reported) bool {
	p := c.pool
	subject := p.find(e.Report.Address)
	if subject != nil && subject.server.name == "" { // the address floats, and others claim it too
		subject = p.anyOf(e.Report.Node)
	}
	if subject == nil || e.Sample.At == 0 {
		return false
	}
	delayed := e.Delivery == model.Listed || p.now < c.replayUntil || p.catchingUp()
	return subject.server.requests.Take(e, delayed, p.budget.Nodes(), p.now)
}

// evidenceOf returns what is known of the requests on a connection to a backend.
func (p *pool) evidenceOf(b *backend) model.Evidence {
	if p.mayBeBalancer(b) {
		return p.evidenceOfAll()
	}
	return b.server.requests.Evidence(p.now)
}

// evidenceOfAll combines the evidence of all servers, for a connection that may be on any of them.
func (p *pool) evidenceOfAll() (all model.Evidence) {
	servers := p.where(func(b *backend) bool { return (b.listed() || b.healthy()) && !p.mayBeBalancer(b) })
	for i, b := range servers {
		one := b.server.requests.Evidence(p.now)
		if i == 0 {
			all = one
		}
		all.Sampled, all.Quick, all.AsOf = all.Sampled && one.Sampled, all.Quick && one.Quick, max(all.AsOf, one.AsOf)
		if one.EndedBefore == 0 || all.EndedBefore != 0 && one.EndedBefore < all.EndedBefore {
			all.EndedBefore = one.EndedBefore
		}
	}
	return all
}

// samplePeriod is shorter at an install and within a drain's window, so that each connection has several chances.
func (p *pool) samplePeriod() time.Duration {
	if p.now.Sub(p.started) < installLasts || p.some(func(b *backend) bool { return p.now < b.server.drain.windowEnds }) {
		return requests.QuickPeriod(p.budget.Nodes())
	}
	return requests.Period(p.budget.Nodes())
}
