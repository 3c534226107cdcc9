package decide_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const rebalanceAfter = 30 * time.Second

// balancing is three servers and a worker, whose first pass is over.
type balancing struct {
	*world
	a, b, c *server
	worker  *node
	passes  []model.MoveOrder // since the last look
}

func newBalancing(t *testing.T) *balancing {
	w := newWorld(t, 1)
	s := &balancing{world: w, a: w.join("a"), b: w.join("b"), c: w.join("c"), worker: w.addNode("worker", nil)}
	s.worker.settings.RebalanceAfter = rebalanceAfter
	s.worker.observe = func(plan model.Plan) {
		for _, order := range plan.Moves {
			if !slices.Contains(s.worker.plan.Moves, order) {
				s.passes = append(s.passes, order)
			}
		}
	}
	s.worker.start()
	s.wantPasses(time.Minute, 1)
	return s
}

func (s *balancing) wantPasses(within time.Duration, want int) {
	s.t.Helper()
	if s.run(within); len(s.passes) != want {
		s.t.Fatalf("in %s there were %d passes, want %d", within, len(s.passes), want)
	}
	s.passes = nil
}

func (s *balancing) restart(server *server) {
	s.set(server, killed)
	s.run(10 * time.Second)
	s.set(server, none)
}

func TestBalanceFollowsAGainAndNothingElse(t *testing.T) {
	s := newBalancing(t)
	s.wantPasses(10*time.Minute, 0)

	s.restart(s.a)
	s.wantPasses(rebalanceAfter, 0)
	s.wantPasses(15*time.Second, 1)

	s.drain(s.b)
	s.wantPasses(2*time.Minute, 0)
	s.b.drain = ""
	s.announce()
	s.wantPasses(time.Minute, 1)

	s.set(s.c, memberRemoved)
	s.wantPasses(2*time.Minute, 0)
}

func TestNoBalanceWhileAnotherServerIsDown(t *testing.T) {
	s := newBalancing(t)
	s.set(s.b, unplugged)
	s.restart(s.a)
	s.wantPasses(5*time.Minute, 0)

	s.b.hasNode, s.listed = false, []*server{s.a, s.c}
	s.announce()
	s.wantPasses(time.Minute, 1)
}

func TestNoBalanceTowardsAServerThatFlaps(t *testing.T) {
	s := newBalancing(t)
	s.restart(s.a)
	s.wantPasses(time.Minute, 1) // nobody could know yet
	for range 10 {
		s.restart(s.a)
		s.wantPasses(2*time.Minute, 0)
	}
	s.wantPasses(10*time.Minute, 1)
}

func TestAFailureCallsOffAPass(t *testing.T) {
	s := newBalancing(t)
	for s.restart(s.a); len(s.passes) == 0; {
		s.run(100 * time.Millisecond)
	}
	s.set(s.b, killed)
	if s.run(100 * time.Millisecond); len(s.worker.plan.Moves) > 0 {
		t.Error("it goes on")
	}
}

func TestBalanceWaitsForAQuorum(t *testing.T) {
	s := newBalancing(t)
	s.drain(s.a)
	s.run(time.Minute)
	s.a.drain = ""
	s.announce()
	s.run(rebalanceAfter - time.Second)
	s.loseQuorum(time.Minute, 0)
	s.wantPasses(time.Minute+rebalanceAfter, 0)
	s.wantPasses(2*time.Minute, 1)
}

func TestBalanceGivesUpOnClientsThatWillNotStay(t *testing.T) {
	s := newBalancing(t)
	s.worker.restless = true
	s.restart(s.a)
	s.wantPasses(30*time.Minute, 3)
}

func TestOnlyModeEvictBalances(t *testing.T) {
	s := newBalancing(t)
	s.worker.settings.Mode = model.Steer
	s.worker.deliver(model.Configured{Settings: s.worker.settings})
	s.restart(s.a)
	s.wantPasses(5*time.Minute, 0)
}

func TestDialsKeepToTheZoneWhileAServerThereIsActive(t *testing.T) {
	s := newBalancing(t)
	want := func(servers ...*server) {
		t.Helper()
		route := s.worker.routes[0]
		got := slices.DeleteFunc(slices.Clone(route.Node), func(a netip.AddrPort) bool { return slices.Contains(route.Distant, a) })
		if !slices.Equal(got, addressesOf(servers)) {
			t.Fatalf("dials go to %v, want %v", got, addressesOf(servers))
		}
	}
	s.a.zone, s.b.zone, s.c.zone = "east", "west", "west"
	s.announce()
	s.worker.deliver(model.Zoned{Zone: "east"})
	s.run(time.Second)
	want(s.a, s.b, s.c)

	s.worker.settings.PreferZone = true
	s.worker.deliver(model.Configured{Settings: s.worker.settings})
	s.wantPasses(time.Minute, 1)
	want(s.a)

	s.set(s.a, killed)
	s.run(time.Second)
	want(s.b, s.c)
	s.set(s.a, none)
	s.wantPasses(time.Minute, 1)
	want(s.a)

	s.worker.deliver(model.Zoned{Zone: "north"})
	want(s.a, s.b, s.c)
}

func TestTheDrainWindowGrowsWithTheCluster(t *testing.T) {
	w := newWorld(t, 1)
	w.size = 5000
	for _, s := range []*server{w.join("a"), w.join("b"), w.join("c")} {
		w.addNode("the agent on "+s.name, s).start()
	}
	worker := w.addNode("worker", nil)
	worker.start()
	w.run(time.Minute)
	w.drain(w.servers[0])
	began, deadlines := w.now, map[netip.AddrPort]time.Duration{}
	worker.observe = func(plan model.Plan) {
		for _, order := range plan.Paced {
			deadlines[order.Backend] = order.Deadline.Sub(began)
		}
	}
	w.run(time.Minute)
	if got := deadlines[w.servers[0].address]; got < 40*time.Second || got > 50*time.Second {
		t.Errorf("the deadline is after %s, want it late in a window of 50s", got)
	}
}

// In a large cluster, the probes of a server that hangs want every turn.
func TestARecordGetsItsTurnAmongBusyProbes(t *testing.T) {
	w := newWorld(t, 1)
	w.size = 5000
	a, _, _ := w.join("a"), w.join("b"), w.join("c")
	worker := w.addNode("worker", nil)
	worker.chores = true
	worker.start()
	w.set(a, frozen)
	w.run(10 * time.Minute)
	worker.done.written = nil
	worker.deliver(model.NodeRead{UID: "a new Node, which needs a new record"})
	w.run(3 * time.Minute)
	if worker.done.written == nil {
		t.Error("it is still waiting")
	}
}
