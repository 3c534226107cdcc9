// Demo boots three real apiservers, sends client-go's requests through apivip,
// and breaks things while they flow. It needs root, and leaves nothing behind.
package main

import (
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

const clientsPerServer = 2

func main() { lab.Main(demo) }

func demo(t lab.T) {
	l := lab.New(t)
	t.Logf("Booting three kube-apiservers on stacked etcd, each on a machine of its own ...")
	cp := l.StartControlPlane(lab.ControlPlaneOptions{})
	first, worker := cp.Servers[0], l.NewMachine("worker")

	t.Logf("\nStarting apivip on a worker, with a kubeconfig that names only %s.\n", first)
	t.Logf("worker$ apivip run --kubeconfig kubeconfig &")
	agent := worker.StartAgent(lab.AgentOptions{Kubeconfig: cp.Kubeconfig(first.Backend())})
	agent.WaitState(model.Active, cp.Backends()...)
	agent.WaitReady()

	clients := cp.StartClients(worker, lab.ClientOptions{Kubeconfig: cp.Kubeconfig(cp.Service())}, clientsPerServer)
	table, err := worker.Apivip("status")
	if err != nil {
		t.Fatalf("apivip status: %v", err)
	}
	t.Logf("worker$ apivip status\n%s\n", strings.TrimSpace(table))
	t.Logf("%d stock client-go processes dial %s, and each makes 10 GETs a second.", len(clients), cp.Service())
	t.Logf("There is no kube-proxy, and no route to that address. Each ● is a client.\n")

	line := startTimeline(t, cp.Servers, agent, clients)
	line.follow(2 * time.Second)

	line.announce("kill -9 the apiserver on " + first.Name)
	first.APIServer.Kill()
	line.follow(4 * time.Second)

	line.announce("start it again")
	first.APIServer.Start()
	line.followUntil(func() error { return agent.InState(model.Active, first.Backend()) })

	second := cp.Servers[1]
	line.announce("kill -9 apivip itself, and then the apiserver on " + second.Name)
	agent.Kill()
	second.APIServer.Kill()
	line.follow(4 * time.Second)

	clients.WaitWorking()
	seen := clients.Stats()
	t.Logf("\n%d GETs succeeded and %d failed. The longest that a client went without an answer was %v.",
		seen.Gets, seen.FailedGets, seen.LongestGap.Round(10*time.Millisecond))
	if seen.LongestGap > time.Second {
		t.Logf("client-go waits 1 s before it repeats a GET that was in flight.")
	}
	for problem, count := range seen.Errors {
		t.Logf("  %d times: %s", count, problem)
	}
}
