package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// isolation is the latest time in which this node reached no apiserver. Nobody can ask the node
// about it then, so the warning stays for an hour if that time was long enough to matter.
type isolation struct {
	since  model.Instant // zero while some backend answers
	ended  model.Instant
	lasted time.Duration
}

// reachesNone reports whether every apiserver that has served has left a whole burst of dials unanswered.
func (p *pool) reachesNone() bool {
	servers := p.where(func(b *backend) bool { return b.served() && !b.isOutsider() && !b.namedBy(model.SourceBalancer) })
	return len(servers) > 0 && !slices.ContainsFunc(servers, func(b *backend) bool { return b.silence.test.Failures() < dialsForSilence })
}

func (p *pool) warnOfIsolation() {
	a := &p.alone
	switch alone := !p.id.Extra() && p.reachesNone(); {
	case alone && a.since == 0:
		a.since = p.now
	case !alone && a.since != 0:
		if lasted := p.now.Sub(a.since); lasted >= isolationMatters {
			a.ended, a.lasted = p.now, lasted
		}
		a.since = 0
	}
	switch {
	case a.since != 0 && p.now.Sub(a.since) >= routinePeriod:
		p.warn(problem.NodeCutOff, "this node reaches no apiserver")
	case a.ended != 0 && p.now.Sub(a.ended) < time.Hour:
		p.warn(problem.NodeCutOff, fmt.Sprintf("this node reached no apiserver for %s, and reaches one again", a.lasted.Round(time.Second)))
	}
}

// turnToBalancer makes kubelet's load balancer a backend when this node reaches no apiserver by itself.
// If the balancer answers, it is the witness against them all, and the last resort.
func (c *Core) turnToBalancer() {
	p := c.apiservers
	if !p.reachesNone() {
		return
	}
	if adopted := filter(c.comparison.own, c.adoption.WasAdopted); !slices.Equal(adopted, p.named[model.SourceBalancer]) {
		p.named[model.SourceBalancer] = adopted
		c.cluster.mergeSources()
	}
}
