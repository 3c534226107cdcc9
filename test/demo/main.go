// Demo boots real apiservers, sends them client-go's requests with and without apivip,
// and breaks things while the requests flow. It needs root, and leaves nothing behind.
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
	first, worker, other := cp.Servers[0], l.NewMachine("worker"), l.NewMachine("other")

	t.Logf("\nStarting apivip beside each.\n")
	t.Logf("cp-*$   apivip run --kubeconfig kubeconfig --config etcd.yaml --heartbeat &")
	loseMember(t, l, cp, cp.StartHeartbeats())

	t.Logf("\nStarting apivip on a worker too, with a kubeconfig that names only %s.\n", first)
	t.Logf("worker$ apivip run --kubeconfig kubeconfig &")
	agent := worker.StartAgent(lab.AgentOptions{Kubeconfig: cp.Kubeconfig(first.Backend())})
	agent.WaitHeartbeats(cp.Backends()...)
	haproxy := other.StartHAProxy(lab.Loopback4, cp.Backends(), lab.HAProxyTuned)

	ours := cp.StartClients(worker, lab.ClientOptions{Kubeconfig: cp.Kubeconfig(cp.Service())}, clientsPerServer)
	theirs := cp.StartClients(other, lab.ClientOptions{Kubeconfig: cp.Kubeconfig(haproxy.Address)}, clientsPerServer)
	table, err := worker.Apivip("status")
	if err != nil {
		t.Fatalf("apivip status: %v", err)
	}
	t.Logf("worker$ apivip status\n%s\n", strings.TrimSpace(table))
	t.Logf("On the worker, %d stock client-go processes dial %s, and each makes 10 GETs a second.", len(ours), cp.Service())
	t.Logf("There is no kube-proxy, and no route to that address. On another, %d more go through a tuned", len(theirs))
	t.Logf("HAProxy, which checks /readyz every second and cuts the connections to a server that fails.")

	frozen, killed, last := cp.Servers[0], cp.Servers[1], cp.Servers[2]
	verdict := func(s *lab.Server) string {
		if !agent.Running() {
			return "-"
		}
		return string(agent.Backend(s.Backend()).State)
	}
	line := &timeline{t: t, servers: cp.Servers, began: time.Now(), sides: []*side{
		{name: "apivip", clients: ours, state: verdict},
		{name: "tuned HAProxy", clients: theirs},
	}}

	line.open("2. An apiserver hangs, and its connections stay open.")
	line.follow(2 * time.Second)
	frozen.APIServer.Freeze()
	line.announce("kill -STOP the apiserver on " + frozen.Name)
	line.follow(7 * time.Second)
	line.close()

	line.open("3. An apiserver crashes, and all clients end up on the last one. apivip takes it back when it is ready.")
	killed.APIServer.Kill()
	line.announce("kill -9 the apiserver on " + killed.Name)
	line.follow(3 * time.Second)
	killed.APIServer.Start()
	line.announce("start it again")
	line.followUntil(func() error { return agent.InState(model.Active, killed.Backend()) })
	line.follow(2 * time.Second)
	line.close()

	line.open("4. apivip carries no traffic, so the clients do without it.")
	agent.Kill()
	last.APIServer.Kill()
	line.announce("kill -9 apivip on the worker, and then the apiserver on " + last.Name)
	line.follow(4 * time.Second)
	line.close()

	t.Logf("\nA gap of about 1 s is client-go's own: it waits that long before it repeats a GET that was in flight.")
}
