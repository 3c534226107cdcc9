package scenario_test

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/ops/doctor"
	"github.com/apivip/apivip/test/lab"
)

// A node that has no apivip, no credentials and no cluster, but has neighbours.
func TestDoctorOnABareNode(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	p := newDoctorNode(t, l, l.NewMachine("bare"))
	const alone = "warning credentials-missing"
	children, root := p.config("attach: children"), p.config("attach: root")

	p.examine().has(alone).is(doctor.OK, "kernel", "agent", "cgroup", "hooks", "cilium", "mesh", "konnectivity").
		is(doctor.Unchecked, "backends", "certificates", "heartbeats", "first-boot", "bypass")
	left, _ := os.ReadDir(p.StateDir)
	if _, err := os.Stat(p.BPFFS); err == nil || len(left) > 0 || p.ProgramsOnConnect() > 0 {
		t.Errorf("the doctor left pins, programs or files behind: %v", left)
	}

	l.Notef("flags that are wrong")
	p.examine(p.config("mode: off")).has(alone, "error config-invalid").says("line 3")
	p.examine("--kubeconfig=" + l.WriteFile("empty", nil)).has("error credentials-invalid")
	p.examine("--cgroup="+p.StateDir).has(alone, "error cgroup-unusable").is(doctor.Unchecked, "hooks", "mesh")
	p.examine("--cgroup="+p.NewPod("small").ProcessCgroup).has(alone, "warning cgroup-misses")
	p.examine(p.config("seeds: [nowhere.invalid:6443]")).has(alone, "warning seed-unresolved", "error no-backend")

	l.Notef("other programs on the hooks")
	for manners, finding := range map[lab.Manners]string{
		lab.Exclusive: "error hook-blocked", lab.Overridable: "error hook-blocked", lab.Shared: "note hook-shared",
	} {
		neighbour := p.AttachNeighbour(manners)
		p.examine().has(alone, finding).says(`"neighbour"`)
		neighbour.Detach()
	}

	l.Notef("Cilium, with its socket load balancer and without")
	detach := p.AttachRewriter("cil_sock4_connect", netip.MustParseAddr("192.0.2.99"), netip.MustParseAddr("192.0.2.98"))
	p.examine().has(alone)
	p.examine(root).has(alone, "warning cilium").says("socket load balancer")
	p.examine(children).has(alone)
	detach()
	cilium := p.impersonate("/usr/bin/cilium-agent")
	p.examine(root).has(alone, "warning cilium").says("do not start")
	cilium.Kill()

	l.Notef("harmless processes: a gateway, an agent that goes on dialling, and one above the children")
	p.impersonate("/usr/local/bin/pilot-agent", "proxy", "router")
	konnectivity := l.NewKonnectivity(local(8132))
	konnectivity.StartAgent(p.Machine, "--sync-forever")
	p.must(os.WriteFile(filepath.Join(p.Cgroup, "cgroup.procs"), fmt.Append(nil, p.StartCommand(p.Command("sleep", "600")).Pid()), 0))
	p.examine().has(alone).says("1 of 1 agent")

	l.Notef("a mesh")
	sidecar := p.impersonate("/usr/local/bin/pilot-agent", "proxy", "sidecar")
	p.examine(p.config("service: {scope: everyPod}")).has(alone, "warning sidecar-mesh").says(fmt.Sprintf("pilot-agent[%d]", sidecar.Pid()))
	p.examine().has(alone)
	sidecar.Kill()

	l.Notef("Konnectivity")
	stopping := konnectivity.StartAgent(p.Machine)
	p.examine().has(alone, "warning konnectivity-stops").says(fmt.Sprintf("[%d]", stopping.Pid()))
	stopping.Kill()

	l.Notef("hooks on the children")
	p.examine(children).has(alone, "warning cgroup-misses").says("sleep[")
}

// One worker, from before the install to an outage of the whole control plane.
func TestDoctorThroughANodesLife(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	p, a, b := newDoctorNode(t, c.Lab, c.worker), c.Servers[0], c.Servers[1]
	c.RegisterNode(c.worker, nil)
	c.WaitListed(a, b)
	admin := "--kubeconfig=" + c.Kubeconfig(a.Backend())
	token := c.KubeconfigWith(lab.KubeconfigOptions{ServiceAccount: "doctor"}) + ".token"
	seed := fmt.Sprintf("seeds: [%q]", a.Backend())
	kubelet := func(server netip.AddrPort, name string) string {
		return c.KubeconfigWith(lab.KubeconfigOptions{
			Server: server.String(), TLSServerName: name, User: "system:node:worker", Groups: []string{"system:nodes"},
		})
	}

	c.Notef("before the install")
	p.examine(admin, p.config(seed)).allOK().says("2 of 2 ready", "not installed")
	p.examine(p.config(seed)).has("warning credentials-missing").says("1 of 1 take a connection")
	p.examine(admin, p.config(fmt.Sprintf("extraVIPs: [{address: %q}]", spare(100)))).
		has("warning certificate-name", "warning first-boot-stuck").says(lab.Spare(100).String()+", an extra VIP", "in a pod")
	p.examine("--kubeconfig=" + c.KubeconfigWith(lab.KubeconfigOptions{User: "nobody"})).has("error credentials-forbidden").says("Nodes")
	p.installKubeconfig(kubelet(a.Backend(), ""))
	p.examine().has().is(doctor.Unchecked, "heartbeats").says(kubeletConf+": accepted", "2 of 2 ready", "needs no kube-proxy")

	c.examineWithoutSeeds(token)

	c.Notef("installed, with no agent on the control plane and no boot unit")
	c.startAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(loopback), Config: configOf(seed)})
	p.examine(admin).has("warning heartbeat-missing")
	p.installKubeconfig(kubelet(loopback, ""))
	p.examine().has("warning heartbeat-missing", "error boot-unit-missing", "error certificate-name").says("tls-server-name", "as the agent reports them")

	c.Notef("all is well")
	p.installKubeconfig(kubelet(loopback, "kubernetes"))
	c.beside = c.StartHeartbeats()
	c.agent.Options.Flags = []string{"--install-restore"}
	c.agent.Restart()
	c.agent.WaitHeartbeats(c.Backends()...)
	c.Eventually(soon, func() error {
		return equal("the boot unit is installed", strings.Contains(c.agent.Log(), "restored at boot"), true)
	})
	c.StartClient(c.worker.NewPod("client"), c.load()).WaitWorking()
	p.examine("--bpffs="+p.BPFFS+"-elsewhere").has().is(doctor.Unchecked, "hooks", "bypass")
	c.Eventually(soon, func() error {
		if table, _, status := p.run(); status != 0 || !strings.HasSuffix(table, "\n\nNo problem found.\n") || strings.Count(table, "\n") > 20 {
			return fmt.Errorf("a healthy node's report should be short, and exit with 0; got %d:\n%s", status, table)
		}
		return nil
	})
	newDoctorNode(t, c.Lab, a.Machine).examine(admin).has()

	c.Notef("in the agent's pod, and as a user")
	p.inPod(token, c.ControlPlane).examine().allOK().says("the pod's service account: accepted")
	p.inPod(c.WriteFile("revoked", []byte("revoked")), c.ControlPlane).examine().has("error credentials-refused").is(doctor.Unchecked, "backends")
	p.asNobody().examine().has("error not-root").is(doctor.Unchecked, "config", "hooks", "credentials", "bypass").is(doctor.OK, "agent")

	c.Notef("a client that goes its own way")
	direct := c.StartClient(c.worker.NewPod("direct"), lab.ClientOptions{Kubeconfig: c.Kubeconfig(b.Backend())})
	direct.WaitWorking()
	p.examine().has("warning bypassing").says("apiclient", b.Backend().String(), "straight to one apiserver")
	direct.Close()

	c.Notef("an extra VIP for another port")
	c.agent.SetConfig(configOf(seed, "extraVIPs:", supervisorEntry))
	c.Eventually(soon, func() error { return equal("extra backends", len(c.agent.Status().ExtraBackends), 2) })
	p.examine().has("warning vip-empty", "warning backend-unreachable", "warning backend-unreachable")
	echoes := []*lab.Echo{startSupervisor(a), startSupervisor(b)}
	c.Eventually(soon, func() error { return equal("its backends", len(vipOf(c.agent, supervisorVIP).Backends), len(echoes)) })
	p.examine().has().says("2 of 2 behind extra VIPs")
	c.agent.SetConfig(configOf(seed))
	c.Eventually(soon, func() error { return equal("extra backends", len(c.agent.Status().ExtraBackends), 0) })

	c.Notef("the agent has a warning")
	override := filepath.Join(p.StateDir, "mode")
	c.must(os.WriteFile(override, []byte("steer\n"), 0o600))
	c.waitWarning(c.agent, "mode-override", "steer")
	p.examine().has("warning mode-override").says("the mode is steer, set by a file")

	c.Notef("the agents stop")
	c.agent.Stop()
	c.beside[1].Stop()
	_, err := c.Admin().CoordinationV1().Leases(lab.Namespace).Patch(context.Background(), b.Name, types.MergePatchType,
		[]byte(`{"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}`), metav1.PatchOptions{})
	c.must(err)
	p.examine(admin).has("error agent-down", "warning mode-override", "warning heartbeat-stale").is(doctor.OK, "hooks", "backends")
	c.must(os.Remove(override))

	c.Notef("a reboot, and a program that gets at the Service address first")
	c.worker.Reboot()
	p.examine().has("error agent-down", "error vip-missing")
	detach := p.AttachRewriter("rewriter", c.Service().Addr(), lab.Spare(98))
	c.agent.Options.Config = configOf(seed, "attach: root")
	c.agent.Start()
	c.waitUnready(c.agent, "not steered")
	p.examine().has("error agent-unready", "error vip-untranslated", "note hook-shared").says("use attach: auto")
	c.agent.SetConfig(configOf(seed))
	c.agent.WaitReady()
	p.examine().has("note hook-shared").is(doctor.OK, "hooks")
	c.agent.Stop()
	detach()
	p.DetachHooks()
	p.examine().has("error agent-down", "error hook-detached")
	c.apivip("restore")

	c.Notef("the control plane fails")
	b.APIServer.Kill()
	p.examine().has("error agent-down", "warning backend-unreachable").says(b.Backend().String() + " (cp-b) refuses connections")
	b.Etcd.Kill()
	c.Eventually(soon, func() error { return equal("cp-a is ready", a.Ready() == nil, false) })
	p.examine().has("error agent-down", "error no-backend")
	c.worker.Unplug()
	began := time.Now()
	silent := p.examine()
	if took := time.Since(began); took > soon {
		t.Errorf("with every backend silent the doctor took %s", took)
	} else {
		t.Logf("with every backend silent the doctor took %s", took)
	}
	silent.has("error agent-down", "error no-backend").is(doctor.Unchecked, "credentials", "certificates", "heartbeats").says("is silent")

	c.Notef("the state is lost")
	for _, name := range []string{"state.json", "state.previous.json"} {
		c.must(os.WriteFile(filepath.Join(p.StateDir, name), nil, 0o600))
	}
	p.examine().has("error agent-down", "error no-backend", "warning state-damaged", "error boot-state-empty")
}

// examineWithoutSeeds is a new node on which a pod has only the Service address to go by.
func (c *cluster) examineWithoutSeeds(token string) {
	m, a := c.NewMachine("seedless"), c.Servers[0]
	p := newDoctorNode(c.t, c.Lab, m).inPod(token, c.ControlPlane)

	p.examine().has("error no-backend", "error first-boot-stuck")
	proxy := m.StartKubeProxy(a)
	p.examine().has("note first-boot-kube-proxy", "warning bypassing").says("2 of 2 ready", "kube-proxy[")

	// The doctor must not take our own hook for kube-proxy.
	agent := c.startAgentOn(m, lab.AgentOptions{Kubeconfig: c.Kubeconfig(c.Service())})
	proxy.Kill()
	rest := []string{"warning heartbeat-missing"}
	m.Run("nft", "delete", "table", family.NFT(), "kube-proxy")
	p.examine().has(append(rest, "warning first-boot-stuck")...).says("Is there a kube-proxy?")

	m.StartKubeProxyWith(c.Kubeconfig(loopback))
	c.Eventually(soon, func() error {
		return equal("kube-proxy is connected", agent.Metric("apivip_backend_connections") > 0, true)
	})
	p.examine().has(append(rest, "warning first-boot-stuck")...).says("is itself a client of the VIP")
	m.Destroy()
}
