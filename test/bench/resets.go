package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/test/lab"
)

const (
	socketsPerPod = 20
	mostSockets   = 30000
	// endsWithin is for the ends of a connection to hear of its reset.
	endsWithin = 20 * time.Second
	// idleAfter is the age from which a drain does not follow a silent socket first.
	idleAfter = 3 * time.Second
)

func resetsFlags(flags *flag.FlagSet) func(lab.T) {
	rounds, pods, each := 7, 250, socketsPerPod
	boundedVar(flags, &rounds, "rounds", 1, 50, strconv.Atoi, "how often to measure each node")
	boundedVar(flags, &pods, "pods", 10, 250, strconv.Atoi, "on the larger node; the smaller has a tenth")
	boundedVar(flags, &each, "sockets", 1, mostSockets/10, strconv.Atoi, "in each pod")
	profile := flags.String("cpuprofile", "", "write a CPU profile to this file")
	drain := flags.Bool("drain", false, "cut each socket when it is quiet, as a drain with no window would")
	return func(t lab.T) {
		runtime.GOMAXPROCS(2) // as in the agent
		debug.SetGCPercent(50)
		l := lab.New(t)
		if pods*each > mostSockets {
			t.Fatalf("a node may have %d sockets at most", mostSockets)
		}
		nodes := []*crowdedNode{newCrowdedNode(t, l, pods/10, each), newCrowdedNode(t, l, pods, each)}
		if *profile != "" {
			file, err := os.Create(*profile)
			nodes[0].check(err, "create the profile")
			defer file.Close()
			nodes[0].check(pprof.StartCPUProfile(file), "start the profile")
			defer pprof.StopCPUProfile()
		}
		for range rounds {
			for _, node := range nodes {
				node.evictions = append(node.evictions, node.evict(*drain))
			}
		}
		t.Logf("\nIdle connections from pods through a VIP to one backend, on Linux %s.", strings.TrimSpace(nodes[0].machine.Run("uname", "-r")))
		t.Logf("The clock starts with the order to reset, before any pod has been found. It stops when the agent's code has")
		t.Logf("seen each socket gone, and when the last client has read its error. Every server's end is checked to be reset too.")
		t.Logf("Medians of %d interleaved rounds, ± half the interquartile range.\n", rounds)
		t.Logf("%s", resetsTable(nodes))
	}
}

// crowdedNode is a node full of pods, with a backend of its own.
type crowdedNode struct {
	t         lab.T
	lab       *lab.Lab
	machine   *lab.Machine
	sockets   sockets.Node
	dialers   []*lab.Dialer // one to a pod
	each      int           // sockets in a pod
	backend   *net.TCPListener
	evictions []eviction
}

// eviction is what one round took.
type eviction struct {
	count, reset cost
	lastClient   time.Duration
}

// cost has the CPU time of this process, in which nothing else runs. That includes
// the kernel's work on each RST, at both ends.
type cost struct {
	wall, cpu time.Duration
	allocated uint64 // bytes, which bounds the growth of the heap
}

func newCrowdedNode(t lab.T, l *lab.Lab, pods, each int) *crowdedNode {
	n := &crowdedNode{t: t, each: each, lab: l, machine: l.NewMachine(fmt.Sprint("node", pods))}
	server := l.NewMachine(fmt.Sprint("server", pods))
	backends := []netip.AddrPort{server.AddrPort(lab.IPv4, 6443)}
	var err error
	server.Do(func() { n.backend, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(backends[0])) })
	n.check(err, "listen")
	t.Cleanup(func() { n.backend.Close() })

	steer(t, n.machine, model.Route{VIP: lab.ServiceAddress(lab.IPv4), Kind: model.ServiceVIP, Node: backends, Pods: backends})
	maps, err := loader.Inspect(n.machine.BPFFS)
	n.check(err, "open the maps")
	t.Cleanup(func() { maps.Close() })
	n.sockets = sockets.Node{Maps: maps, Cgroup: n.machine.Cgroup, Tracker: new(sockets.Tracker)}
	_, err = n.sockets.Sweep(nil, nil)
	n.check(err, "sweep")
	for i := range pods {
		n.dialers = append(n.dialers, n.machine.NewPod(fmt.Sprint("pod", i)).StartDialer())
	}
	return n
}

func (n *crowdedNode) size() int { return len(n.dialers) * n.each }

// connect returns the server's ends.
func (n *crowdedNode) connect() (ends []net.Conn) {
	options := lab.DialOptions{To: lab.ServiceAddress(lab.IPv4), Count: n.each, Timeout: endsWithin, Hold: true, NoPeer: true}
	for _, dialer := range n.dialers {
		if failed := dialer.DialWith(options).Failed(); len(failed) > 0 {
			n.t.Fatalf("dials failed: %+v", failed)
		}
		n.check(n.backend.SetDeadline(time.Now().Add(endsWithin)), "set a deadline")
		for range n.each {
			end, err := n.backend.Accept()
			n.check(err, "accept")
			ends = append(ends, end)
		}
	}
	return ends
}

func (n *crowdedNode) evict(drain bool) (e eviction) {
	serverEnds := n.connect()
	backend := n.backend.Addr().(*net.TCPAddr).AddrPort()
	target := sockets.To(backend)

	e.count = n.measure("count the sockets", func() (int, error) {
		census, err := n.sockets.Census(nil, nil)
		return census.Counts.To(backend), err
	})
	method, cut := sockets.ByReset, n.sockets.Reset
	if drain {
		time.Sleep(idleAfter)
		method, cut = sockets.WhenQuiet, func(target sockets.Target) ([]sockets.Cut, error) {
			moves, err := n.sockets.Move(context.Background(), target, sockets.Policy{Deadline: time.Now().Add(endsWithin), Drain: true})
			return moves.Cuts, err
		}
	}
	began := time.Now()
	e.reset = n.measure("reset the sockets", func() (int, error) {
		cuts, err := cut(target)
		return len(slices.DeleteFunc(cuts, func(c sockets.Cut) bool { return c.Method != method })), err
	})
	e.lastClient = n.awaitClients().Sub(began)

	for _, end := range serverEnds {
		n.check(end.SetDeadline(time.Now().Add(endsWithin)), "set a deadline")
		if _, err := end.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			n.t.Fatalf("the server's end was not reset: %v", err)
		}
		end.Close()
	}
	return e
}

// measure fails unless the job came to every socket.
func (n *crowdedNode) measure(what string, job func() (sockets int, err error)) (c cost) {
	n.machine.Do(func() {
		heap, began, before := allocated(), time.Now(), n.cpuTime()
		sockets, err := job()
		c = cost{time.Since(began), n.cpuTime() - before, allocated() - heap}
		if n.check(err, what); sockets != n.size() {
			n.t.Fatalf("%s: came to %d of %d", what, sockets, n.size())
		}
	})
	return c
}

// awaitClients returns when the last of them read ECONNRESET or EOF.
func (n *crowdedNode) awaitClients() (last time.Time) {
	for _, dialer := range n.dialers {
		n.lab.Eventually(endsWithin, func() error {
			for _, dial := range dialer.Dials() {
				if dial.End != lab.Reset && dial.End != lab.EOF {
					return fmt.Errorf("the connection from %s stands at %q", dial.Local, dial.End)
				}
				if dial.EndedAt.After(last) {
					last = dial.EndedAt
				}
			}
			return nil
		})
	}
	return last
}

func allocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}

func (n *crowdedNode) cpuTime() time.Duration {
	var usage syscall.Rusage
	n.check(os.NewSyscallError("getrusage", syscall.Getrusage(syscall.RUSAGE_SELF, &usage)), "read the CPU time")
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (n *crowdedNode) check(err error, what string) {
	if err != nil {
		n.t.Fatalf("%s: %v", what, err)
	}
}

// resetsTable ends in the growth from the first node to the last.
func resetsTable(nodes []*crowdedNode) string {
	rows := [][]string{{""}}
	for _, n := range nodes {
		rows[0] = append(rows[0], fmt.Sprintf("%d sockets in %d pods", n.size(), len(n.dialers)))
	}
	rows[0] = append(rows[0], "growth")
	for _, line := range []struct {
		title string
		unit  unit
		read  func(eviction) float64
	}{
		{"until the reset is done", milliseconds, func(e eviction) float64 { return e.reset.wall.Seconds() }},
		{"until the last client knows", milliseconds, func(e eviction) float64 { return e.lastClient.Seconds() }},
		{"CPU for the reset", milliseconds, func(e eviction) float64 { return e.reset.cpu.Seconds() }},
		{"allocated for the reset", inMegabytes, func(e eviction) float64 { return float64(e.reset.allocated) }},
		{"a count, as for status", milliseconds, func(e eviction) float64 { return e.count.wall.Seconds() }},
		{"CPU for the count", milliseconds, func(e eviction) float64 { return e.count.cpu.Seconds() }},
		{"allocated for the count", inMegabytes, func(e eviction) float64 { return float64(e.count.allocated) }},
	} {
		cells, medians := []string{line.title}, []float64{}
		for _, n := range nodes {
			s := summarize(n.evictions, line.read)
			cells, medians = append(cells, line.unit(s.median)+" ± "+percent(s.spread)), append(medians, s.median)
		}
		rows = append(rows, append(cells, fmt.Sprintf("%.1f ×", medians[len(medians)-1]/medians[0])))
	}
	return table(rows)
}

func inMegabytes(bytes float64) string { return fmt.Sprintf("%.1f MB", bytes/1e6) }
