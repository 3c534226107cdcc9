package scenario_test

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/record"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// wantNoDialReaches dials each of a node's VIPs, from the node and from a pod.
func (c *cluster) wantNoDialReaches(from *lab.Machine, foreign ...netip.AddrPort) {
	c.t.Helper()
	pod := from.NewPod("pod")
	defer pod.Delete()
	for _, dial := range slices.Concat(from.Dial(c.Service(), 6), from.Dial(loopback, 6), pod.Dial(c.Service(), 6)) {
		c.must(equal(fmt.Sprintf("%+v reaches another cluster", dial), slices.Contains(foreign, dial.Peer), false))
	}
}

func (c *cluster) waitForeign(agent *lab.Agent, why string, servers ...netip.AddrPort) {
	c.t.Helper()
	for _, server := range servers {
		c.Eventually(3*soon, func() error { // it may first be down for another reason, such as a slow probe
			b := agent.Backend(server)
			return equal(fmt.Sprintf("%+v is down and foreign, as %s", b, why), b.State == model.Down && b.Foreign && strings.Contains(b.Reason, why), true)
		})
	}
	c.waitWarning(agent, "foreign-servers", "another cluster")
}

// A snapshot of production is restored on another machine, and two workers join the copy:
// one at once, while the copy still lists production's servers, and one later.
func TestRestoredCopy(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	audit := l.WriteFile("audit.log", nil)
	policy := l.WriteFile("audit.yaml", []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [early, late]}]"))
	production := l.StartControlPlane(lab.ControlPlaneOptions{Servers: 2, APIServerFlags: []string{"--audit-policy-file=" + policy, "--audit-log-path=" + audit}})
	production.WaitListed(production.Servers...)
	early, late := l.NewMachine("early"), l.NewMachine("late")
	production.RegisterNode(early, nil)
	production.RegisterNode(late, nil)
	c := &cluster{Lab: l, t: t, ControlPlane: production.StartCopy(production.Snapshot(), l.NewMachine("drill"))}
	drill, foreign := c.Servers[0], production.Backends()
	join := func(m *lab.Machine) *lab.Agent {
		c.worker = m
		c.pointKubeletAt(drill.Backend())
		return c.startAgentOn(m, lab.AgentOptions{Kubeconfig: c.KubeconfigWith(lab.KubeconfigOptions{User: m.Name, Groups: []string{"system:masters"}})})
	}

	stopListing := c.KeepListing(production)
	earlyAgent := join(early)
	c.waitForeign(earlyAgent, "its live data differs", foreign...)
	c.wantNoDialReaches(early, foreign...)

	stopListing()
	c.WaitListed(drill)
	c.Eventually(soon, func() error { // the agents' own measure of a live identity Lease is 15 s
		leases, err := c.Admin().CoordinationV1().Leases(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{LabelSelector: client.IdentityLabel})
		c.must(err)
		var renewals []time.Time
		for _, lease := range leases.Items {
			renewals = append(renewals, lease.Spec.RenewTime.Time)
		}
		slices.SortFunc(renewals, time.Time.Compare)
		return equal("only the copy's Lease is fresh", renewals[2].Sub(renewals[1]) > 15*time.Second, true)
	})
	lateAgent := join(late)
	c.wantNoDialReaches(late, foreign...)

	t.Log("the copy goes down, and a worker reboots")
	drill.APIServer.Kill()
	early.Reboot()
	_, err := early.Apivip("restore")
	c.must(err)
	c.wantNoDialReaches(early, foreign...)
	earlyAgent.Start()
	for m, agent := range map[*lab.Machine]*lab.Agent{early: earlyAgent, late: lateAgent} {
		agent.WaitState(model.Down, drill.Backend())
		c.wantNoDialReaches(m, foreign...)
	}

	drill.APIServer.Start()
	c.waitForeign(lateAgent, "shows none running there", foreign...)
	for m, agent := range map[*lab.Machine]*lab.Agent{early: earlyAgent, late: lateAgent} {
		c.waitInUse(agent, drill.Backend())
		c.wantNoDialReaches(m, foreign...)
		findings, _ := m.Apivip("doctor", "--kubeconfig="+agent.Options.Kubeconfig) // it may find other things too
		c.must(equal("doctor names both, in:\n"+findings, strings.Count(findings, "backend-foreign"), len(foreign)))
	}

	records, err := production.Admin().CoreV1().ConfigMaps(record.Namespace).List(t.Context(), metav1.ListOptions{})
	c.must(err)
	c.must(equal("records in production", len(records.Items), 0))
	seen, err := os.ReadFile(audit)
	c.must(err)
	c.must(equal("production was compared while the copy listed it", strings.Contains(string(seen), `"username":"early"`), true))
	c.must(equal("production saw the later worker's credentials", strings.Contains(string(seen), `"username":"late"`), false))
}

// One machine is rebuilt into another cluster with the same keys. Later, etcd is restored in place.
func TestRebuiltMachineAndRestoreInPlace(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	victim, snapshot := c.Servers[0], c.Snapshot() // the agent's only seed
	c.Decommission(victim)
	rebuilt := c.StartCopy(snapshot, c.NewMachineAt("rebuilt", victim.Addr(family))).Servers[0]
	c.Eventually(soon, func() error { return equal("it is foreign", c.agent.Backend(rebuilt.Backend()).Foreign, true) })
	c.waitInUse(c.agent, c.Backends()...)

	for _, s := range c.Servers {
		s.APIServer.Kill()
	}
	c.agent.WaitState(model.Down, c.Backends()...)
	c.wantNoDialReaches(c.worker, rebuilt.Backend())

	c.Restore(snapshot)
	c.waitInUse(c.agent, c.Backends()...)
	c.wantSpread(c.worker.Dial(c.Service(), 6), c.Backends()...)
}

func (c *cluster) setNodeAddresses(name string, addresses ...netip.Addr) {
	c.t.Helper()
	var entries []string
	for _, address := range addresses {
		entries = append(entries, fmt.Sprintf(`{"type": "InternalIP", "address": %q}`, address))
	}
	patch := fmt.Appendf(nil, `{"status": {"addresses": [%s]}}`, strings.Join(entries, ","))
	_, err := c.Admin().CoreV1().Nodes().Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	c.must(err)
}

func TestNodesEarnNothing(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	label := map[string]string{client.ControlPlaneLabel: ""}
	c.pointKubeletAt(c.Servers[0].Backend())
	c.startAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(c.Service())}) // as in a pod, it trusts the Service's address

	wantRefused := func(m *lab.Machine, requests *atomic.Int64) {
		address := m.AddrPort(family, lab.APIServerPort)
		c.Eventually(soon, func() error {
			b := c.agent.Backend(address)
			return equal(fmt.Sprintf("%+v is refused", b), strings.Contains(b.Reason, "a kubelet could have been issued"), true)
		})
		c.wantNoDialReaches(c.worker, address)
		c.must(equal("requests to "+m.Name, requests.Load(), 0))
	}

	t.Log("a labelled Node shows a kubelet's certificate")
	labelled := c.NewMachine("labelled")
	requests := c.StartImpostor(labelled, labelled.Name)
	c.RegisterNode(labelled, label)
	wantRefused(labelled, requests)

	t.Log("a worker named kubernetes puts its address on the server's Node, and waits for that server to fail")
	server, thief := c.Servers[0], c.NewMachine("kubernetes")
	requests = c.StartImpostor(thief, thief.Name)
	c.setNodeAddresses(server.Name, thief.Addr(family))
	c.Eventually(soon, func() error {
		return equal("its Node names it", slices.Contains(c.agent.Backend(server.Backend()).Sources, model.SourceNode), false)
	})
	server.APIServer.Kill()
	wantRefused(thief, requests)
	server.APIServer.Start()
	server.WaitReady()

	t.Log("300 labelled Nodes have silent addresses, and then a real server joins")
	nodes, ghost := c.Admin().CoreV1().Nodes(), netip.MustParseAddr([]string{"198.18.0.0", "2001:db8:9::"}[family])
	for i := range 300 {
		ghost = ghost.Next()
		_, err := nodes.Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("ghost-", i), Labels: label},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ghost.String()}}},
		}, metav1.CreateOptions{})
		c.must(err)
	}
	c.waitWarning(c.agent, "too-many-addresses", "control-plane Nodes")
	joined := c.AddServer(c.NewMachine("cp-b"))
	c.waitInUse(c.agent, c.Backends()...)
	c.Eventually(soon, func() error { return equal("its Node", c.agent.Backend(joined.Backend()).Node, joined.Name) })
	c.must(equal("few of them are probed", len(c.agent.Status().Backends) < 25, true))
}
