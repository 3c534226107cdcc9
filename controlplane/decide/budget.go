package decide

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// budget keeps all agents together within the control plane's means, with no
// word between them. Each has turns, evenly spaced from a random phase, and
// sends at most one request in each. So even a fault that all see in the same
// instant brings an even flow of requests, and no burst.
type budget struct {
	nodes  int     // zero while unknown
	exempt bool    // the agents beside the apiservers are few, and all others wait for them
	shares int     // the pools that send requests
	phase  float64 // of the turns, as a fraction of the gap
	used   model.Instant
}

func newBudget(nodes int, exempt bool, random *rand.Rand) budget {
	return budget{nodes: nodes, exempt: exempt, phase: random.Float64()}
}

func (b *budget) count(nodes int) { b.nodes = nodes }
func (b *budget) share(pools int) { b.shares = pools }

// all returns what a time for each agent adds up to.
func (b *budget) all(each time.Duration) time.Duration {
	nodes := cmp.Or(b.nodes, assumedNodes)
	if b.exempt {
		nodes = min(nodes, assumedReporters)
	}
	return time.Duration(nodes) * each
}

// gap is the time from one turn to the next.
func (b *budget) gap() time.Duration {
	return b.all(time.Duration(b.shares)*time.Second) / probesPerSecond
}

// round is the time in which each of some backends gets a turn, and one turn
// stays free for a probe that cannot wait.
func (b *budget) round(backends int) time.Duration { return time.Duration(backends+1) * b.gap() }

// pause is the time from a probe's end until the next is due, a round after it began.
func (b *budget) pause(backends int) time.Duration { return b.round(backends) - b.gap()/2 }

// jitter is the time over which all agents spread a soft eviction.
func (b *budget) jitter() time.Duration { return max(leastJitter, b.all(jitterPerAgent)) }

// turn returns the first unused turn that is not before t.
func (b *budget) turn(t model.Instant) model.Instant {
	t = max(t, b.used+1)
	gap := model.Instant(b.gap())
	phase := model.Instant(b.phase * float64(gap))
	return t + ((phase-t)%gap+gap)%gap
}

// dialPause stretches a pause between dials in a large cluster. A dial is not
// a request, but it is not free either.
func (b *budget) dialPause(least time.Duration) time.Duration { return max(least, b.gap()/4) }

// spread is the time over which all agents restart their watches of the sources.
func (b *budget) spread() time.Duration {
	return b.all(requestsPerRestart*time.Second) / watchRestartsPerSecond
}

// heartbeatSpread is the time over which they restart a watch of the heartbeats.
func (b *budget) heartbeatSpread() time.Duration {
	return b.all(time.Second) / heartbeatWatchesPerSecond
}

// nextTurn returns when a request that is due at that time may be sent.
//
// A turn that nothing waited for is gone. News can make a probe long overdue, at
// every agent in the same instant, and each has an unused turn behind it.
func (p *pool) nextTurn(due model.Instant) model.Instant {
	return p.budget.turn(max(due, min(p.expected, p.now), p.watchesPaidAt()))
}

func (b *budget) spendTurn(now model.Instant) { b.used = now }

// startsOverAt is zero with heartbeats. Agents that watch the sources use up
// much of the budget with their starts, for as long as those go on.
func (p *pool) startsOverAt() model.Instant {
	if p.watches.sources == model.Relayed {
		return 0
	}
	return p.started.Add(p.budget.spread() / 2)
}
