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

// settle gives a new core some events, passes all of its probes for a few
// seconds, and returns its last plan.
func settle(settings model.Settings, events ...model.Event) (plan model.Plan) {
	now := model.Instant(time.Second)
	core := decide.New(decide.Start{Now: now, Settings: settings})
	for end := now.Add(4 * time.Second); now < end; {
		if len(events) == 0 {
			now, events = plan.Wake, []model.Event{model.Tick{}}
		}
		plan, events = core.Step(now, events[0]), events[1:]
		for _, p := range plan.Probes {
			events = append(events, model.Probed{Probe: p, Result: model.Passed})
		}
		if order := plan.Comparison; len(order.Backends) > 0 {
			events = append(events, model.Compared{Comparison: order, Reference: order.Backends[0], Same: order.Backends})
		}
	}
	return plan
}

func named(source model.Source, addresses ...string) model.Nominated {
	event := model.Nominated{Source: source}
	for _, a := range addresses {
		event.Backends = append(event.Backends, netip.MustParseAddrPort(a))
	}
	return event
}

func machine(name string, ips ...string) model.Machines {
	m := model.Machine{Name: name}
	for _, ip := range ips {
		m.Addresses = append(m.Addresses, netip.MustParseAddr(ip))
	}
	return model.Machines{Source: model.SourceNode, Nodes: []model.Machine{m}}
}

func TestRoutes(t *testing.T) {
	found := model.ServiceFound{Addresses: []netip.AddrPort{service}}
	hostOnly := defaults
	hostOnly.ServiceScope, hostOnly.LoopbackPort = model.ScopeHost, 0
	extra := defaults
	extra.Service, extra.LoopbackPort, extra.ExtraVIPs = false, 0, named("", "192.0.2.100:6443").Backends

	for name, tc := range map[string]struct {
		settings model.Settings
		events   []model.Event
		want     string
	}{
		"a Node is one backend in each family, at the slice's port": {
			defaults, []model.Event{machine("a", "192.0.2.1", "192.0.2.2", "2001:db8::1"), named(model.SourceEndpoints, "192.0.2.2:8443")},
			"[{127.0.0.1:7445 loopback [192.0.2.2:8443] []} {[::1]:7445 loopback [[2001:db8::1]:8443] []}]",
		},
		"a guessed address yields to the one that is listed later": {
			defaults, []model.Event{
				named(model.SourceEndpoints, "192.0.2.9:6443"), machine("a", "192.0.2.1", "192.0.2.2"),
				named(model.SourceEndpoints, "192.0.2.9:6443", "192.0.2.2:6443"),
			},
			"[{127.0.0.1:7445 loopback [192.0.2.2:6443 192.0.2.9:6443] []} {[::1]:7445 loopback [192.0.2.2:6443 192.0.2.9:6443] []}]",
		},
		"an IPv6 cluster leaves 127.0.0.1 alone": {
			defaults, []model.Event{named(model.SourceEndpoints, "[2001:db8::1]:6443")},
			"[{127.0.0.1:7445 loopback [] []} {[::1]:7445 loopback [[2001:db8::1]:6443] []}]",
		},
		"a VIP is never a backend, and a pod never gets one on loopback": {
			defaults, []model.Event{named(model.SourceSeed, service.String(), "127.0.0.1:7445", "127.0.0.1:6443"), found},
			"[{198.51.100.1:443 service [127.0.0.1:6443] []} {127.0.0.1:7445 loopback [127.0.0.1:6443] []} {[::1]:7445 loopback [127.0.0.1:6443] []}]",
		},
		"scope host": {
			hostOnly, []model.Event{found, named(model.SourceEndpoints, "192.0.2.1:6443", "0.0.0.0:6443")},
			"[{198.51.100.1:443 service [192.0.2.1:6443] []}]",
		},
		"an apiserver's own address": {
			extra, []model.Event{named(model.SourceSeed, "192.0.2.100:6443"), named(model.SourceEndpoints, "192.0.2.100:6443")},
			"[{192.0.2.100:6443 extra [192.0.2.100:6443] [192.0.2.100:6443]}]",
		},
		"the old load balancer's address": {
			extra, []model.Event{found, named(model.SourceSeed, "192.0.2.100:6443"), named(model.SourceEndpoints, "192.0.2.1:6443")},
			"[{192.0.2.100:6443 extra [192.0.2.1:6443] [192.0.2.1:6443]}]",
		},
	} {
		var routes []string
		for _, r := range settle(tc.settings, tc.events...).Routes {
			routes = append(routes, fmt.Sprintf("{%s %s %v %v}", r.VIP, r.Kind, r.Node, r.Pods))
		}
		if got := fmt.Sprint(routes); got != tc.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, tc.want)
		}
	}
}

func TestWithNoBackendTheWatchesGoThroughKubeProxy(t *testing.T) {
	plan := settle(defaults, named(model.SourceSeed, service.String()), model.ServiceFound{Addresses: []netip.AddrPort{service}})
	if plan.Watches.Via[0] != service {
		t.Errorf("the watches go through %s, want %s", plan.Watches.Via[0], service)
	}
}

func TestTooManyBackendsAreCutAndNamed(t *testing.T) {
	var many []string
	for i := range 300 {
		many = append(many, fmt.Sprintf("192.0.2.1:%d", 1000+i))
	}
	plan := settle(defaults, named(model.SourceEndpoints, many...))
	if got := len(plan.Routes[0].Node); got != model.MaxBackends {
		t.Errorf("the map has %d backends, want %d", got, model.MaxBackends)
	}
	if len(plan.Warnings) != 2 || plan.Warnings[0].Code != "too-many-backends" || plan.Warnings[1].Code != "too-many-addresses" {
		t.Errorf("the warnings are %+v", plan.Warnings)
	}
}

func TestJunkLeavesRoomForARealServer(t *testing.T) {
	core := decide.New(decide.Start{Now: 1, Settings: defaults})
	junk := model.Nominated{Source: model.SourceHeartbeat}
	for port := range uint16(2000) {
		junk.Backends = append(junk.Backends, netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), 1+port))
	}
	core.Step(2, junk)

	const server = "192.0.2.2:6443"
	plan := core.Step(3, named(model.SourceEndpoints, server))
	if !slices.ContainsFunc(plan.Backends, func(b model.Backend) bool { return b.Address.String() == server }) {
		t.Errorf("%s is not among the %d backends", server, len(plan.Backends))
	}
	junk.Backends = slices.Insert(junk.Backends, 0, netip.MustParseAddrPort("192.0.2.0:1"))
	if changes := core.Step(4, junk).Changes; len(changes) > 0 {
		t.Errorf("more junk changes %+v", changes)
	}
}

func TestJunkHeartbeatsLeaveRoomForANode(t *testing.T) {
	var junk model.Claimed
	for i := range uint16(2000) {
		junk.Claims = append(junk.Claims, model.Claim{Node: fmt.Sprint("junk-", i), Addresses: []netip.AddrPort{netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), 1+i)}})
	}
	core := decide.New(decide.Start{Now: 1, Settings: defaults})
	core.Step(2, junk)
	core.Step(3, named(model.SourceEndpoints, "192.0.2.100:6443"))

	plan := core.Step(4, machine("a", "192.0.2.2"))
	if !slices.ContainsFunc(plan.Backends, func(b model.Backend) bool { return b.Address.String() == "192.0.2.2:6443" }) {
		t.Errorf("the Node is not among the %d backends", len(plan.Backends))
	}
}

// A server that listens again at once may refuse a worker, and show its own agent only a few failed probes.
func TestARestartThatWasNotReportedEndsAtOnceAtAnySize(t *testing.T) {
	w := newWorld(t, 1)
	w.size = 5000
	a := w.join("a")
	for _, s := range []*server{a, w.join("b"), w.join("c")} {
		w.addNode("the agent on "+s.name, s).start()
	}
	beside, worker := w.nodes[0], w.addNode("worker", nil)
	worker.start()
	w.run(time.Minute)

	beside.pausedUntil = w.now.Add(200 * time.Millisecond)
	w.set(a, killed)
	w.run(100 * time.Millisecond)
	w.set(a, none)
	a.busyUntil = w.now.Add(8 * time.Second)
	if slices.Contains(worker.serving(), a.address) {
		t.Fatal("the worker has noticed nothing")
	}

	if w.run(16 * time.Second); !slices.Contains(worker.serving(), a.address) {
		t.Errorf("the worker has %+v", worker.plan.Backends[0])
	}
}

// A server that is slow to answer is also slow to acknowledge, and its clients' kernels send again.
func TestASlowServerIsNoSignOfPacketLoss(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.join("a"), w.join("b")
	for _, s := range []*server{a, b, w.join("c")} {
		w.addNode("the agent on "+s.name, s).start()
	}
	w.run(10 * time.Second)
	w.set(b, frozen)
	w.run(5 * time.Second)
	for i := range 4 {
		w.nodes[0].hint(time.Duration(i)*time.Second, a, model.Retransmitted)
		w.nodes[0].hint(time.Duration(i)*time.Second, b, model.Retransmitted)
	}
	w.run(5 * time.Second)

	w.set(a, etcdCutOff)

	if w.run(5 * time.Second); w.nodes[0].plan.Heartbeat.Report.Cause != model.CauseEtcd {
		t.Errorf("its agent says %+v", w.nodes[0].plan.Heartbeat.Report)
	}
}
