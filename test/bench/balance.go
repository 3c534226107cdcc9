package main

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/apivip/apivip/test/lab"
)

const balanceAfter = 3 * time.Minute

func balanceFlags(flags *flag.FlagSet) func(lab.T) {
	clients := 100
	boundedVar(flags, &clients, "clients", 3, 200, strconv.Atoi, "for each contender")
	goaway := flags.Bool("goaway", false, "give the apiservers --goaway-chance=0.001, and measure only HAProxy")
	return func(t lab.T) { measureBalance(t, clients, *goaway) }
}

func measureBalance(t lab.T, count int, goaway bool) {
	l := lab.New(t)
	var options lab.ControlPlaneOptions
	if goaway {
		options.APIServerFlags = []string{"--goaway-chance=0.001"}
	}
	cp := l.StartControlPlane(options)
	cp.StartHeartbeats()
	ours, theirs := newWorker(l, apivip), newWorker(l, tunedHAProxy)
	agent := ours.StartAgent(lab.AgentOptions{Kubeconfig: cp.Kubeconfig(cp.Servers[0].Backend())})
	agent.WaitHeartbeats(cp.Backends()...)
	haproxy := theirs.StartHAProxy(lab.Loopback4, cp.Backends(), lab.HAProxyTuned)

	type group struct {
		name, before string
		clients      lab.Clients
	}
	start := func(name string, on *lab.Machine, kubeconfig string) *group {
		g := &group{name: name}
		for range count {
			g.clients = append(g.clients, cp.StartClientAs("kubelet", on, lab.ClientOptions{Kubeconfig: kubeconfig, LikeKubelet: true, Informers: 1}))
		}
		g.clients.WaitWorking()
		return g
	}
	groups := []*group{start(tunedHAProxy.String(), theirs, cp.Kubeconfig(haproxy.Address))}
	if goaway {
		groups[0].name += ", with goaway-chance"
	} else {
		groups = append(groups, start(apivip.String(), ours, cp.Kubeconfig(cp.Service())))
	}
	shares := func(g *group) (counts []int) {
		for _, s := range cp.Servers {
			counts = append(counts, len(g.clients.On(s)))
		}
		return counts
	}

	cp.RestartInTurn(agent)
	restarted := time.Now()
	time.Sleep(20 * time.Second) // for the informers that the restarts have sent to list again
	for _, g := range groups {
		g.before = fmt.Sprint(shares(g))
		g.clients.Reset()
	}
	time.Sleep(time.Until(restarted.Add(balanceAfter)))

	rows := [][]string{{"", "after 20 s", "after 3 min", "the most, of an even share", "clients moved", "redials", "failed writes", "relists"}}
	for _, g := range groups {
		after, seen := shares(g), g.clients.Stats()
		t.Logf("%s: %v", g.name, seen)
		rows = append(rows, []string{
			g.name, g.before, fmt.Sprint(after), fmt.Sprintf("%.2f", float64(slices.Max(after)*len(after))/float64(count)),
			strconv.Itoa(len(slices.DeleteFunc(slices.Clone(g.clients), func(c *lab.Client) bool { return c.Stats().Dials == 0 }))),
			strconv.Itoa(seen.Dials), strconv.Itoa(seen.FailedWrites), strconv.Itoa(seen.Relists),
		})
	}
	t.Logf("\nClients on each server after a rolling restart. Each stands in for a kubelet, with a write every 10 s and a watch event every 2 s. The target is 1.2.\n\n%s", table(rows))
}
