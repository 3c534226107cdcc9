package main

import (
	"flag"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"runtime/debug"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/test/lab"
)

const (
	clientPods = 10
	// Both ends of each are sockets, and a process may have only so many.
	connectionsPerHolder = 500
)

func crowdedFlags(flags *flag.FlagSet) func(lab.T) {
	rounds, pods, others := 9, 500, 40000
	boundedVar(flags, &rounds, "rounds", 1, 50, strconv.Atoi, "how often to measure")
	boundedVar(flags, &pods, "pods", clientPods, 500, strconv.Atoi, "on the crowded node")
	boundedVar(flags, &others, "sockets", 0, 40000, strconv.Atoi, "that have nothing to do with the apiserver")
	return func(t lab.T) {
		runtime.GOMAXPROCS(2) // as in the agent
		debug.SetGCPercent(50)
		l := lab.New(t)
		node := newCrowdedNode(t, l, clientPods, socketsPerPod)
		evictions := func() summary {
			var taken []eviction
			for range rounds {
				taken = append(taken, node.evict(false))
			}
			return summarize(taken, func(e eviction) float64 { return e.reset.wall.Seconds() })
		}

		// The kernel has one table of sockets, so an empty node cannot be measured beside a crowded one.
		empty := evictions()
		addBarePods(node.machine, pods-clientPods)
		openSockets(t, l, others)
		crowded := evictions()
		t.Logf("\nMedians of %d rounds, with %d pods and %d other sockets on the crowded node.", rounds, pods, others)
		t.Logf("An eviction of %d sockets: %s on an empty node, and %s, which is %.2f times that. The target is 2.",
			node.size(), milliseconds(empty.median), milliseconds(crowded.median), crowded.median/empty.median)
		timeScrapes(t, l, pods, rounds)
	}
}

// addBarePods adds network namespaces with one process each. A machine of the lab has addresses for only 250.
func addBarePods(m *lab.Machine, count int) {
	for i := range count {
		m.InCgroup(fmt.Sprint("bare", i)).Start("unshare", "--net", "sleep", "3600")
	}
}

func openSockets(t lab.T, l *lab.Lab, count int) {
	m := l.NewMachine("others")
	for i := range count / 2 / connectionsPerHolder {
		at := m.AddrPort(lab.IPv4, uint16(1000+i))
		var (
			listener net.Listener
			err      error
		)
		// They wait in its queue, and take no descriptor there.
		if m.Do(func() { listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at)) }); err != nil {
			t.Fatalf("listen: %v", err)
		}
		t.Cleanup(func() { listener.Close() })
		hold(t, m.StartDialer(), at, connectionsPerHolder)
	}
}

func hold(t lab.T, dialer *lab.Dialer, to netip.AddrPort, count int) {
	if failed := dialer.DialWith(lab.DialOptions{To: to, Count: count, Hold: true, NoPeer: true}).Failed(); len(failed) > 0 {
		t.Fatalf("%d dials to %s failed, as %s", len(failed), to, failed[0].Outcome)
	}
}

// timeScrapes has a real agent on such a node. Half of its clients' connections are from before its start.
func timeScrapes(t lab.T, l *lab.Lab, pods, rounds int) {
	cp := l.StartControlPlane(lab.ControlPlaneOptions{Servers: 1})
	m := l.NewMachine("scraped")
	m.Translate(cp.Service(), cp.Backends()[0])
	clients := min(pods/2, 240)
	addBarePods(m, pods-clients)
	var dialers []*lab.Dialer
	for i := range clients {
		dialers = append(dialers, m.NewPod(fmt.Sprint("pod", i)).StartDialer())
	}
	connect := func() {
		for _, dialer := range dialers {
			hold(t, dialer, cp.Service(), 1)
		}
	}
	connect()
	agent := m.StartAgent(lab.AgentOptions{Kubeconfig: cp.Kubeconfig(cp.Backends()[0])})
	agent.WaitReady()
	connect()
	counted := func() error {
		if got := int(agent.Metric("apivip_backend_connections")); got != 2*clients {
			return fmt.Errorf("the agent counts %d connections, and not %d", got, 2*clients)
		}
		return nil
	}
	l.Eventually(time.Minute, counted)

	var took []float64
	for range rounds {
		time.Sleep(time.Second / 2) // for the last count to expire
		before := processCPU(t, agent.Process)
		if err := counted(); err != nil {
			t.Fatalf("%v", err)
		}
		took = append(took, (processCPU(t, agent.Process) - before).Seconds())
	}
	t.Logf("A scrape with %d connections from %d of the pods, half of them early: %s of the agent's CPU, and %s at worst. The target is 100 ms.",
		2*clients, clients, milliseconds(quantile(took, 0.5)), milliseconds(quantile(took, 1)))
}

func processCPU(t lab.T, p *lab.Process) time.Duration {
	var spent unix.Timespec
	const schedulerClock = 2 // CPUCLOCK_SCHED, as clock_getcpuclockid would give
	if err := unix.ClockGettime(int32(^p.Pid()<<3|schedulerClock), &spent); err != nil {
		t.Fatalf("read the CPU time of %s: %v", p, err)
	}
	return time.Duration(spent.Nano())
}
