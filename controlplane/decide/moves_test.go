package decide_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/decide"
	"github.com/apivip/apivip/controlplane/model"
)

// sampling is three servers with heartbeats, and a worker that has adopted their balancer.
type sampling struct {
	*world
	a, b, c *server
	worker  *node
	orders  []model.Purpose
}

func newSampling(t *testing.T) *sampling {
	w := newWorld(t, 1)
	w.balancerAnswers = model.Passed
	s := &sampling{world: w, a: w.join("a"), b: w.join("b"), c: w.join("c")}
	for _, server := range w.servers {
		w.addNode("the agent on "+server.name, server).start()
		w.run(4 * time.Second) // so that they begin out of step
	}
	s.worker = w.addNode("worker", nil)
	s.worker.settings, s.worker.restless = adopting(), true
	s.worker.observe = func(plan model.Plan) {
		for _, order := range plan.Moves {
			if !slices.Contains(s.worker.plan.Moves, order) {
				s.orders = append(s.orders, order.Purpose)
			}
		}
	}
	s.worker.start()
	s.worker.deliver(model.Inspected{Endpoints: []model.Endpoint{{Address: balancer, Shows: model.ShowsServer, Valid: addressesOf(w.servers)}}})
	w.run(2 * time.Minute)
	return s
}

// leastSilence runs the world for 15 s, and returns the shortest silence that would have got a connection cut.
func (s *sampling) leastSilence(of func(model.Plan) model.Evidence) time.Duration {
	least := time.Hour
	for end := s.now.Add(15 * time.Second); s.now < end; s.run(50 * time.Millisecond) {
		least = min(least, s.now.Sub(of(s.worker.plan).EndedBefore))
	}
	return least.Truncate(time.Second)
}

func anyServer(plan model.Plan) model.Evidence { return plan.AnyServer }

func (s *server) evidence(plan model.Plan) model.Evidence {
	return plan.Backends[slices.IndexFunc(plan.Backends, func(b model.Backend) bool { return b.Address == s.address })].Evidence
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestEvidenceFollowsTheOldestRequest(t *testing.T) {
	s := newSampling(t)
	want(t, "all samples come together", s.leastSilence(anyServer), 3*time.Second)

	s.a.oldestRequest = 2 * time.Minute
	s.run(15 * time.Second)
	want(t, "the slow server", s.leastSilence(s.a.evidence), 123*time.Second)
	want(t, "another", s.leastSilence(s.b.evidence), 3*time.Second)
	want(t, "behind the balancer", s.leastSilence(anyServer), 123*time.Second)
	want(t, "a drain may guess", s.a.evidence(s.worker.plan).Quick, false)
}

func TestNoSampleIsNoEvidence(t *testing.T) {
	for name, stop := range map[string]func(*sampling){
		"a dead agent":          func(s *sampling) { s.nodes[0].life = nil },
		"an older release":      func(s *sampling) { s.nodes[0].released = true },
		"no right to list them": func(s *sampling) { s.requestsForbidden = true },
	} {
		s := newSampling(t)
		stop(s)
		s.run(time.Second)
		known := s.worker.plan.AnyServer.EndedBefore
		s.run(5 * time.Minute)
		want(t, name, s.worker.plan.AnyServer.EndedBefore.Sub(known) < time.Second, true)
		warned := slices.ContainsFunc(s.nodes[1].plan.Warnings, func(w model.Warning) bool { return w.Code == "requests-unreadable" })
		want(t, name+": a warning", warned, s.requestsForbidden)

		s.worker.start()
		s.run(time.Second)
		want(t, name+": to a new agent", s.worker.plan.AnyServer.EndedBefore, 0)
	}
}

func TestAListedSampleIsNoEvidence(t *testing.T) {
	s := newSampling(t)
	for _, n := range s.nodes[:3] {
		n.life = nil
	}
	s.worker.start()
	s.run(10 * time.Second)
	want(t, "of a", s.a.evidence(s.worker.plan), model.Evidence{Sampled: true, Quick: true})
}

func TestALateSampleTellsOfWhenItWasWritten(t *testing.T) {
	s := newSampling(t)
	s.nodes[0].life = nil
	s.run(20 * time.Second)
	last, known := s.leases["a"], s.a.evidence(s.worker.plan).EndedBefore

	s.worker.deliver(model.Reported{Report: last.Report, Delivery: model.Renewed, Sample: last.Sample})
	want(t, "the other watch's copy adds", s.a.evidence(s.worker.plan).EndedBefore.Sub(known), 0)

	s.worker.deliver(model.Reported{Report: last.Report, Delivery: model.Renewed, Sample: model.Sample{At: last.Sample.At.Add(5 * time.Second)}})
	want(t, "one written 5 s later adds", s.a.evidence(s.worker.plan).EndedBefore.Sub(known).Truncate(time.Second), 5*time.Second)
}

func TestSamplesComeOftenOnlyWhileADrainIsYoung(t *testing.T) {
	s := newSampling(t)
	count := func(d time.Duration) int {
		before := s.nodes[0].writes
		s.run(d)
		return s.nodes[0].writes - before
	}
	want(t, "in 130 s", count(130*time.Second), 10)
	s.drain(s.a)
	want(t, "at least four in the window", count(model.DrainWindow) >= 4, true)
	s.run(time.Second)
	want(t, "in 130 s after it", count(130*time.Second), 10)
}

func (s *sampling) findEarly() { s.worker.deliver(model.Swept{Early: []netip.AddrPort{balancer}}) }

func (s *sampling) ordered(purpose model.Purpose, within time.Duration) bool {
	s.orders = nil
	s.run(within)
	return slices.Contains(s.orders, purpose)
}

// The worker's last probes passed, but they are old.
func TestEarlyConnectionsStayDuringALossOfQuorum(t *testing.T) {
	s := newSampling(t)
	s.loseQuorum(time.Minute, 0)
	s.run(3 * time.Second)
	s.balancerAnswers = model.Failed // as it has no server to give
	s.findEarly()
	s.run(55 * time.Second)
	want(t, "orders", fmt.Sprint(s.orders), "[]")

	s.balancerAnswers, s.worker.restless = model.Passed, false
	want(t, "an order afterwards", s.ordered(model.Protect, 2*time.Minute), true)
	want(t, "and another, once they have moved", s.ordered(model.Protect, time.Hour), false)
}

func TestEarlyConnectionsAreCutWhenTheirBalancerStopsAnswering(t *testing.T) {
	for _, answer := range []model.Result{model.Refused, ""} {
		s := newSampling(t)
		s.findEarly()
		want(t, "while it answers", s.ordered(model.Unstick, 20*time.Minute), false)
		s.balancerAnswers = answer
		want(t, "in a reload", s.ordered(model.Unstick, time.Second), false)
		want(t, "when it does not", s.ordered(model.Unstick, 15*time.Second), true)
	}
}

func TestAHandBackLapses(t *testing.T) {
	s := newSampling(t)
	s.worker.deliver(model.HandBackWanted{VIPs: []netip.AddrPort{balancer}})
	want(t, "orders", fmt.Sprint(s.orders), "[hand-back]")
	s.run(2 * time.Minute)
	want(t, "the endpoint", verdict(s.worker.plan), "handed-back")
	s.run(2 * time.Minute)
	want(t, "the refusal, when no removal has followed", s.worker.plan.Adoptions[0].Refusal, "")
}

// Each of many nodes has one connection, which lands on any other server when its own restarts.
func TestNodesWithOneConnectionEvenOutARollingRestartTogether(t *testing.T) {
	const nodes = 3000
	s := newBalancing(t)
	choices, on := addressesOf(s.servers), make([]netip.AddrPort, nodes)
	for i := range on {
		on[i] = choices[i%3]
	}
	for k, server := range s.servers {
		s.restart(server)
		s.run(10 * time.Second)
		for i := range on {
			if on[i] == server.address {
				on[i] = choices[(k+1+s.random.IntN(2))%3]
			}
		}
	}
	for len(s.passes) == 0 {
		s.run(100 * time.Millisecond)
	}

	counts, moved := map[netip.AddrPort]int{}, 0
	for i := range on {
		c := model.Connection{ID: 4097, Backend: on[i], Choices: choices}
		surplus := decide.NewSurplus(fmt.Sprint("node-", i), s.passes[0], s.worker.plan.Backends, []model.Connection{c})
		if to := surplus.Destination(c); to.IsValid() {
			on[i] = to
			moved++
		}
		counts[on[i]]++
	}
	for _, address := range choices {
		if counts[address] > nodes/3*11/10 || moved > nodes*38/100 {
			t.Fatalf("%d moves have left %v", moved, counts)
		}
	}
}

func TestANodeWithManyConnectionsMovesOnlyItsSurplus(t *testing.T) {
	var all []model.Connection
	for i := range 99 {
		all = append(all, model.Connection{ID: uint64(i), Backend: threeServers.Backends[i/62], Choices: threeServers.Backends})
	}
	surplus, moves := decide.NewSurplus("node", model.MoveOrder{}, nil, all), map[string]int{}
	for _, c := range slices.Backward(all) {
		if to := surplus.Destination(c); to.IsValid() {
			surplus.Claim(c)
			moves[fmt.Sprint(c.Backend.Addr(), " to ", to.Addr())]++
		}
	}
	want(t, "moves", fmt.Sprint(moves), "map[192.0.2.1 to 192.0.2.3:29 192.0.2.2 to 192.0.2.3:4]")
}

func TestAnotherAgentsFirstSampleIsNoEvidence(t *testing.T) {
	s := newSampling(t)
	s.nodes[0].life = nil
	s.run(20 * time.Second)
	last, known := s.leases["a"], s.a.evidence(s.worker.plan).EndedBefore

	last.Report.Incarnation = "one that a slow watch still tells of"
	s.worker.deliver(model.Reported{Report: last.Report, Delivery: model.Renewed, Sample: last.Sample})
	want(t, "it adds", s.a.evidence(s.worker.plan).EndedBefore.Sub(known), 0)
}

// The connection's server is unknown, so it may be the one that has just been drained.
func TestADrainIsRepeatedForEarlyConnectionsThatItMissed(t *testing.T) {
	s := newSampling(t)
	drains := map[model.Instant]bool{}
	s.worker.observe = func(plan model.Plan) {
		for _, order := range plan.Paced {
			drains[order.Deadline] = true
		}
	}
	s.drain(s.a)
	s.run(2 * time.Minute)
	want(t, "drains", len(drains), 1)

	for range 2 {
		s.findEarly()
		s.run(2 * time.Minute)
		want(t, "drains after a scan", len(drains), 2)
	}
}
