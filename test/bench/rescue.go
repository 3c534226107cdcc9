package main

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/packets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

const (
	// An apiserver is left dead for this many connects.
	connectsPerOutage = 100
	rescueLimit       = 9 * time.Minute
)

func rescueFlags(flags *flag.FlagSet) func(lab.T) {
	total := 10_000
	boundedVar(flags, &total, "connects", 200, 100_000, strconv.Atoi, "how many to make, half with the agent and half without")
	return func(t lab.T) { measureRescue(t, total) }
}

// connectsSeen is what became of a series of connects.
type connectsSeen struct {
	made, kills int
	failed      map[lab.Outcome]int
	rescued     []time.Duration
}

func measureRescue(t lab.T, total int) {
	l := lab.New(t)
	cp := l.StartControlPlane(lab.ControlPlaneOptions{})
	node := l.NewMachine("node")
	hosts := []*lab.Host{&node.Host, &node.NewPod("pod").Host}
	agent := node.StartAgent(lab.AgentOptions{
		Kubeconfig: cp.Kubeconfig(cp.Servers[0].Backend()),
		Config:     "apiVersion: apivip.io/v1alpha1\nkind: Config\nrescue: {enabled: true}\n",
	})
	waitWhole := func() {
		agent.WaitReady()
		agent.WaitState(model.Active, cp.Backends()...)
		l.Eventually(time.Minute, func() error {
			for _, vip := range agent.Status().VIPs {
				if vip.Address == cp.Service() && len(vip.PodBackends) < len(cp.Servers) {
					return fmt.Errorf("pods have only %v", vip.PodBackends)
				}
			}
			return nil
		})
	}

	rows := [][]string{{"", "connects", "SIGKILLs", "failed", "rescued", "took, median", "99th percentile", "worst"}}
	for _, name := range []string{"with the agent", "with the agent dead"} {
		if waitWhole(); len(rows) > 1 {
			agent.Kill()
		}
		seen := connectThroughOutages(t, l, cp, node, hosts, total/2)
		row := []string{name, strconv.Itoa(seen.made), strconv.Itoa(seen.kills), "0", strconv.Itoa(len(seen.rescued))}
		if len(seen.failed) > 0 {
			row[3] = fmt.Sprint(seen.failed)
		}
		if len(seen.rescued) > 0 {
			for _, took := range []time.Duration{quantile(seen.rescued, 0.5), quantile(seen.rescued, 0.99), slices.Max(seen.rescued)} {
				row = append(row, milliseconds(took.Seconds()))
			}
		}
		rows = append(rows, row)
	}
	t.Logf("\nOne connect from each fresh process, on a node and in its pod by turns, while three apiservers")
	t.Logf("are killed and started again one after the other. The times are those of the rescued.\n")
	t.Logf("%s", table(rows))
}

func connectThroughOutages(t lab.T, l *lab.Lab, cp *lab.ControlPlane, node *lab.Machine, hosts []*lab.Host, total int) connectsSeen {
	var (
		made atomic.Int64
		done = make(chan connectsSeen, 1)
	)
	go func() {
		seen := connectsSeen{failed: map[lab.Outcome]int{}}
		defer func() {
			made.Store(int64(total))
			done <- seen
		}()
		for start := time.Now(); seen.made < total && time.Since(start) < rescueLimit; seen.made = int(made.Add(1)) {
			switch dial, rescued := connectOnce(t, node, hosts[seen.made%len(hosts)], cp.Service()); {
			case dial.Outcome != lab.OK:
				seen.failed[dial.Outcome]++
			case rescued:
				seen.rescued = append(seen.rescued, dial.Took)
			}
		}
	}()

	kills := 0
	for ; made.Load() < int64(total); kills++ {
		victim, until := cp.Servers[kills%len(cp.Servers)], min(made.Load()+connectsPerOutage, int64(total))
		victim.APIServer.Kill()
		l.Eventually(rescueLimit, func() error {
			if n := made.Load(); n < until {
				return fmt.Errorf("only %d connects were made", n)
			}
			return nil
		})
		victim.APIServer.Start()
		victim.WaitReady()
	}
	seen := <-done
	seen.kills = kills
	return seen
}

func connectOnce(t lab.T, node *lab.Machine, from *lab.Host, vip netip.AddrPort) (dial lab.Dial, rescued bool) {
	rescues := func() uint64 {
		counters, err := packets.Counters(node.BPFFS)
		if err != nil {
			t.Fatalf("count the rescues: %v", err)
		}
		return counters.Rescued
	}
	before := rescues()
	dial = from.Dial(vip, 1)[0]
	return dial, rescues() > before
}
