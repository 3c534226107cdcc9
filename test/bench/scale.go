package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// An apiserver ends a connection that has not begun TLS after 32 s.
const scaleWindow = 20 * time.Second

func scaleFlags(flags *flag.FlagSet) func(lab.T) {
	agents, runs := 100, 3
	boundedVar(flags, &agents, "agents", 1, 200, strconv.Atoi, "how many workers to run")
	boundedVar(flags, &runs, "runs", 1, 20, strconv.Atoi, "how many removals to make, with heartbeats and without")
	return func(t lab.T) { measureScale(t, agents, runs) }
}

// fleet is many workers around one control plane.
type fleet struct {
	t        lab.T
	cp       *lab.ControlPlane
	machines []*lab.Machine
	agents   []*lab.Agent
}

// burden is what the apiservers bear over a window.
type burden struct {
	requests, cpu        float64 // a second, and in cores
	watches, connections float64 // at its end
	servers              float64
}

// scaleRun is one removal, and the rest before it.
type scaleRun struct {
	rest, removal burden
	resets        []float64 // seconds from the removal, for each worker
}

func measureScale(t lab.T, agents, runs int) {
	l := lab.New(t)
	f := fleet{t: t, cp: l.StartControlPlane(lab.ControlPlaneOptions{NoEtcdFailover: true})}
	f.cp.WaitListed(f.cp.Servers...)
	for i := range agents {
		f.machines = append(f.machines, l.NewMachine(fmt.Sprint("worker-", i)))
		f.cp.RegisterNode(f.machines[i], nil)
	}
	alone := f.atRest()
	kubeconfig := f.cp.KubeconfigWith(lab.KubeconfigOptions{ServiceAccount: "worker"})
	for _, m := range f.machines {
		f.agents = append(f.agents, m.StartAgent(lab.AgentOptions{Kubeconfig: kubeconfig}))
		f.agents[len(f.agents)-1].WaitReady()
	}

	rows := [][]string{{"for each agent", "requests a second", "watches", "connections", "apiserver CPU, ms a second"}}
	resets := [][]string{{"from the removal to the reset", "the median agent", "the last agent"}}
	for _, setting := range []string{"no heartbeats", "with heartbeats"} {
		heartbeats := len(resets) > 1
		var results []scaleRun
		for i := range runs {
			t.Logf("%s: run %d of %d", setting, i+1, runs)
			results = append(results, f.run(heartbeats))
		}
		rows = append(rows,
			f.row(setting+", at rest", results, alone, func(r scaleRun) burden { return r.rest }),
			f.row(setting+", in a removal, on the survivors", results, alone, func(r scaleRun) burden { return r.removal }))
		resets = append(resets, []string{
			setting,
			medianAndWorst(results, "%.2f", func(r scaleRun) float64 { return quantile(r.resets, 0.5) }) + " s",
			medianAndWorst(results, "%.2f", func(r scaleRun) float64 { return slices.Max(r.resets) }) + " s",
		})
	}
	t.Logf("\n%d workers, over windows of %s, as median / worst of %d runs.", agents, scaleWindow, runs)
	t.Logf("Watches and CPU are what is added to the %.0f and %.0f ms a second of apiservers with no agent.\n", alone.watches, 1000*alone.cpu)
	t.Logf("%s\n%s", table(rows), table(resets))
	f.timeStatus(l.NewMachine("laptop"))
}

func (f fleet) timeStatus(laptop *lab.Machine) {
	kubeconfig, began := f.cp.Kubeconfig(f.cp.Leader().Backend()), time.Now()
	out, err := laptop.Apivip("status", "--cluster", "--kubeconfig="+kubeconfig)
	if err != nil {
		f.t.Fatalf("status --cluster: %v", err)
	}
	f.t.Logf("`status --cluster` took %s:\n\n%s", time.Since(began).Round(time.Millisecond), out)
}

func (f fleet) row(name string, results []scaleRun, alone burden, of func(scaleRun) burden) []string {
	each := func(format string, read func(burden) float64) string {
		return medianAndWorst(results, format, func(r scaleRun) float64 {
			added := read(of(r)) - read(alone)*of(r).servers/alone.servers
			return added / float64(len(f.agents))
		})
	}
	return []string{
		name,
		each("%.2f", func(b burden) float64 { return b.requests }),
		each("%.1f", func(b burden) float64 { return b.watches }),
		each("%.1f", func(b burden) float64 { return b.connections }),
		each("%.2f", func(b burden) float64 { return 1000 * b.cpu }),
	}
}

func (f fleet) run(heartbeats bool) (result scaleRun) {
	cp := f.cp
	var reporters []*lab.Agent
	if heartbeats {
		reporters = cp.StartHeartbeats()
	}
	for _, agent := range f.agents {
		if agent.WaitState(model.Active, cp.Backends()...); heartbeats {
			agent.WaitHeartbeats(cp.Backends()...)
		}
	}
	result.rest = f.atRest()

	victim := cp.Followers()[0]
	var dialers []*lab.Dialer
	for _, m := range f.machines {
		dialers = append(dialers, m.StartDialer())
	}
	for _, d := range dialers {
		d.DialWith(lab.DialOptions{To: lab.Loopback4, Count: len(cp.Servers), Hold: true})
	}
	var removed time.Time
	survivors := slices.DeleteFunc(slices.Clone(cp.Servers), func(s *lab.Server) bool { return s == victim }) // its /metrics hangs
	result.removal = f.bear(survivors, func() { removed = victim.RemoveMember() })
	result.removal.connections -= float64(len(dialers) * len(survivors))
	for i, d := range dialers {
		result.resets = append(result.resets, f.resetOf(f.machines[i], d.Dials(), victim).Sub(removed).Seconds())
		d.Close()
	}

	for _, reporter := range reporters {
		reporter.Stop()
	}
	rejoin(cp, victim)
	return result
}

// resetOf returns when the connection to the victim was reset. No other may have ended.
func (f fleet) resetOf(m *lab.Machine, dials lab.Dials, victim *lab.Server) time.Time {
	ended := slices.DeleteFunc(slices.Clone(dials), func(d lab.Dial) bool { return d.End == lab.Pending })
	if len(ended) != 1 || ended[0].Peer != victim.Backend() || ended[0].End != lab.EOF {
		f.t.Fatalf("%s after the removal of %s, the connections of %s are %+v", scaleWindow, victim, m, dials)
	}
	return ended[0].EndedAt
}

func (f fleet) atRest() burden {
	time.Sleep(scaleWindow) // for a new apiserver to warm up, and for watches that moved to start again
	return f.bear(f.cp.Servers, func() {})
}

// bear measures a window that begins with an event.
func (f fleet) bear(servers []*lab.Server, event func()) burden {
	b := burden{servers: float64(len(servers))}
	requestsBefore, _ := f.requestsAndWatches(servers)
	began, cpuBefore := time.Now(), f.cpu(servers)
	event()
	time.Sleep(time.Until(began.Add(scaleWindow)))
	b.cpu = (f.cpu(servers) - cpuBefore) / time.Since(began).Seconds()
	b.requests, b.watches = f.requestsAndWatches(servers)
	b.requests, b.connections = (b.requests-requestsBefore)/time.Since(began).Seconds(), f.connections(servers)
	return b
}

// requestsAndWatches goes by the apiservers' own metrics. Only the workers come
// under these two flow schemas: all others here are exempt, as administrators.
func (f fleet) requestsAndWatches(servers []*lab.Server) (requests, watches float64) {
	for _, s := range servers {
		text, err := s.Admin().CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(context.Background())
		if err != nil {
			f.t.Fatalf("read the metrics of %s: %v", s, err)
		}
		for line := range strings.Lines(string(text)) {
			series, number, _ := strings.Cut(strings.TrimSpace(line), "} ")
			value, _ := strconv.ParseFloat(number, 64) // zero for a line that is no sample
			name, labels, _ := strings.Cut(series, "{")
			switch has := func(label string) bool { return strings.Contains(labels, label) }; {
			case name == "apiserver_flowcontrol_dispatched_requests_total" && (has(`flow_schema="probes"`) || has(`flow_schema="service-accounts"`)):
				requests += value
			case name == "apiserver_longrunning_requests" && has(`verb="WATCH"`):
				watches += value
			}
		}
	}
	return requests, watches
}

// cpu is the seconds that the apiservers have used, without etcd.
func (f fleet) cpu(servers []*lab.Server) (seconds float64) {
	for _, s := range servers {
		stat, err := procOf(f.t, s.APIServer.Process).Stat()
		if err != nil {
			f.t.Fatalf("read the CPU time of %s: %v", s.APIServer, err)
		}
		seconds += stat.CPUTime()
	}
	return seconds
}

func (f fleet) connections(servers []*lab.Server) (count float64) {
	for _, m := range f.machines {
		var (
			sockets []*netlink.Socket
			err     error
		)
		if m.Do(func() { sockets, err = netlink.SocketDiagTCP(unix.AF_INET) }); err != nil {
			f.t.Fatalf("list the sockets of %s: %v", m, err)
		}
		for _, socket := range sockets {
			leadsTo := func(s *lab.Server) bool { return socket.ID.Destination.Equal(s.Addr(lab.IPv4).AsSlice()) }
			if socket.State == netlink.TCP_ESTABLISHED && slices.ContainsFunc(servers, leadsTo) {
				count++
			}
		}
	}
	return count
}
