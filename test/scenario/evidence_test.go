package scenario_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// An operator runs `drain --wait` again and again, while less and less can report on the server.
func TestDrainClaimsOnlyWhatItSees(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	a, b := c.Servers[0], c.Servers[1]
	c.RegisterNode(c.worker, nil)
	c.startAgent(lab.AgentOptions{Config: c.publishConfig("drainWindow: 3s")})
	c.startHeartbeats()
	laptop, admin := c.NewMachine("laptop"), c.Kubeconfig(b.Backend())
	expect := func(succeeds bool, flags string, texts ...string) {
		t.Helper()
		out, err := laptop.Apivip(append([]string{"drain", a.Name, "--wait", "--kubeconfig=" + admin}, strings.Fields(flags)...)...)
		said := fmt.Sprintln(out, err)
		t.Log(said)
		if (err == nil) != succeeds {
			t.Errorf("it succeeds: %v, want %v", err == nil, succeeds)
		}
		for _, text := range texts {
			if !strings.Contains(said, text) {
				t.Errorf("it does not say %q", text)
			}
		}
	}
	c.waitRecords(laptop, admin)
	c.WaitListed(a, b)

	c.Notef("a client that is never quiet is cut when the time runs out")
	busy := c.load()
	busy.GetsPerSecond = 200
	clients := c.StartClients(c.worker, busy, 1, a)
	expect(true, "", "1 connection had to be cut while still busy", "1 from worker")
	clients.Close()

	c.Notef("a second wait gets a new count")
	straight := lab.ClientOptions{Kubeconfig: c.Kubeconfig(a.Backend())}
	c.StartClient(c.worker, straight).WaitWorking()
	expect(true, "--window=1h --timeout=30s", "was draining already", "apivip cannot move 1 connection:\n  1 from worker")

	c.Notef("the server's agent dies, and more clients come")
	c.beside[0].Kill()
	c.StartClient(c.worker, straight).WaitWorking()
	expect(false, "--timeout=6s", "no agent on cp-a has counted its connections since this command began", "cp-a has an agent that has not reported")

	c.Notef("the control plane's agents have just stopped, so the worker hears of no drain")
	c.beside[0].Start()
	_, err := laptop.Apivip("undrain", a.Name, "--kubeconfig="+admin)
	c.must(err)
	c.waitRecords(laptop, admin)
	c.startClients(c.worker)
	for _, agent := range c.beside {
		agent.Kill()
	}
	expect(false, "--timeout=6s", "nothing shows that cp-a is drained", "cp-b has an agent that has not reported", "worker has an agent that has not reported")
	c.must(c.agent.InState(model.Active, a.Backend()))

	c.Notef("apivip's namespaces are deleted")
	c.kubectl(b, "delete", "namespace", lab.Namespace, "apivip-nodes", "--wait=false")
	// The lab runs no namespace controller to empty them.
	c.kubectl(b, "delete", "configmaps,leases", "--all", "--namespace="+lab.Namespace)
	c.kubectl(b, "delete", "configmaps", "--all", "--namespace=apivip-nodes")
	expect(false, "--window=3s --timeout=6s", "nothing shows that cp-a is drained", "worker has no record", "namespace apivip-nodes")
	expect(true, "--window=3s --force", "This went by time alone, as --force allows", "worker has no record")
}

// cluster-info is 500 kB of YAML with 600 aliases, which client-go's loader expands.
func TestAliasesInClusterInfo(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	text := fmt.Sprintf("a: &a %s\nb: [%s]\n", strings.Repeat("x", 500_000), strings.Repeat("*a, ", 600))
	info := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "cluster-info"}, Data: map[string]string{"kubeconfig": text}}
	_, err := c.Admin().CoreV1().ConfigMaps(metav1.NamespacePublic).Create(t.Context(), info, metav1.CreateOptions{})
	c.must(err)
	c.startAgent(lab.AgentOptions{})
	c.waitWarning(c.agent, "source-cluster-info", "its kubeconfig is past the limit of 65536 bytes")

	process, err := procfs.NewProc(c.agent.Pid())
	c.must(err)
	memory, err := process.NewStatus()
	c.must(err)
	t.Logf("the agent's peak memory is %d MB", memory.VmHWM/1e6)
	c.must(equal("it is under 400 MB, with room for the race detector", memory.VmHWM < 400e6, true))
}
