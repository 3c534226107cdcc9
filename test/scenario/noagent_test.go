package scenario_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/safefile"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/ops/doctor"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

// member is a machine that joins clusters and is reset, as by kubeadm. Its agent
// has kubelet's kubeconfig, as under systemd. A netfilter rule stands in for kube-proxy.
type member struct {
	*lab.Machine
	c         *cluster
	conf      string
	agent     *lab.Agent
	dropRules func()
}

func (c *cluster) newMember(name string) *member {
	c.t.Helper()
	m := &member{Machine: c.NewMachine(name), c: c}
	m.conf = filepath.Join(m.HostRoot, kubeletConf)
	m.join(c.ControlPlane)
	m.agent = c.startAgentOn(m.Machine, lab.AgentOptions{Kubeconfig: m.conf})
	c.Eventually(soon, func() error {
		saved, _ := os.ReadFile(filepath.Join(m.StateDir, "state.json"))
		return equal("the Service address is known to work", strings.Contains(string(saved), `"works": true`), true)
	})
	return m
}

func (m *member) join(cp *lab.ControlPlane) {
	conf := cp.KubeconfigWith(lab.KubeconfigOptions{Embed: true})
	m.c.must(errors.Join(os.MkdirAll(filepath.Dir(m.conf), 0o700), os.Link(conf, m.conf)))
	m.dropRules = m.Translate(cp.Service(), cp.Backends()[0])
}

func (m *member) reset() {
	m.c.must(os.Remove(m.conf))
	m.dropRules()
}

// avoids is an error if a dial to a VIP is steered to that cluster.
func (m *member) avoids(old *lab.ControlPlane) error {
	for _, dial := range slices.Concat(m.Dial(old.Service(), 2), m.Dial(loopback, 2)) {
		if slices.Contains(old.Backends(), dial.Peer) {
			return fmt.Errorf("a dial on %s reached the old cluster", m)
		}
	}
	return nil
}

func TestARejoinedNodeNeverReachesItsOldCluster(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	old := c.ControlPlane
	for keys, next := range map[string]*lab.ControlPlane{
		"other": c.StartControlPlane(lab.ControlPlaneOptions{Servers: 1}),
		"same":  old.StartCopy(c.Snapshot(), c.NewMachine("copy")),
	} {
		t.Logf("with %s keys: an agent that keeps running", keys)
		m := c.newMember(keys + "-running")
		m.reset()
		c.waitWarning(m.agent, "kubelet-left", kubeletConf)
		c.must(equal("the loopback VIP", m.Dial(loopback, 1)[0].Outcome, lab.Refused))
		m.join(next)
		c.Eventually(soon, func() error {
			c.must(m.avoids(old))
			return leadsTo(m.agent, next.Service(), next.Backends()...)
		})
		c.must(equal("the old server is a last-known-good one", slices.Contains(m.agent.Backend(old.Backends()[0]).Sources, model.SourceState), false))
		m.Destroy()

		t.Log("no agent and no reboot, and then a new agent that finds the old pins and state")
		m = c.newMember(keys + "-stopped")
		m.agent.Stop()
		m.reset()
		m.join(next)
		c.Eventually(soon, func() error { return equal("the peer", m.Dial(old.Service(), 1)[0].Peer, old.Service()) })
		c.wantSpread(m.NewPod("pod").Dial(old.Service(), 20), old.Service())
		m.agent.Start()
		c.Eventually(soon, func() error {
			c.must(equal("a dial reached the old cluster", m.Dial(old.Service(), 1)[0].Peer == old.Backends()[0], false))
			return m.agent.Ready()
		})
		c.Eventually(soon, func() error {
			c.must(m.avoids(old))
			return leadsTo(m.agent, loopback, next.Backends()...)
		})
		m.Destroy()

		t.Log("a reboot after the reset, and another after the join")
		m = c.newMember(keys + "-rebooted")
		m.agent.Stop()
		m.reset()
		for _, step := range []func(){func() {}, func() { m.join(next) }} {
			step()
			m.Reboot()
			_, err := m.Apivip("restore")
			c.must(errors.Join(err, equal("the loopback VIP", m.Dial(loopback, 1)[0].Outcome, lab.Refused)))
		}
		c.must(m.avoids(old))
		m.Destroy()
	}
}

// `kubeadm reset` leaves the agent's own kubeconfig behind.
func TestAnAgentsOldKubeconfigLeadsNoRejoinedNodeBack(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	m := &member{Machine: c.NewMachine("member"), c: c}
	m.conf = filepath.Join(m.HostRoot, kubeletConf)
	m.join(c.ControlPlane)
	m.agent = c.startAgentOn(m.Machine, lab.AgentOptions{Kubeconfig: c.Kubeconfig(c.Backends()[0])})
	c.Eventually(soon, func() error {
		saved, _ := os.ReadFile(filepath.Join(m.StateDir, "state.json"))
		return equal("the cluster is remembered", strings.Contains(string(saved), kubeletConf), true)
	})

	t.Log("a mistyped server in the same cluster costs no backend")
	c.must(os.Remove(m.conf))
	c.configureKubelet(m.Machine, kubeletConf, m.AddrPort(family, 1).String())
	c.Consistently(4*time.Second, func() error {
		return equal("the agent has forgotten its backends", strings.Contains(m.agent.Log(), "forgetting"), false)
	})

	next := c.StartControlPlane(lab.ControlPlaneOptions{Servers: 1})
	m.reset()
	m.join(next)
	for _, kubeconfig := range []string{m.agent.Options.Kubeconfig, m.conf} {
		c.Eventually(soon, func() error { return equal("the agent runs", m.agent.Running(), false) })
		c.must(equal("the cause is in "+m.agent.Log(), strings.Contains(m.agent.Log(), "give the agent a kubeconfig for the new cluster"), true))
		c.must(m.avoids(c.ControlPlane))
		m.agent.Options.Kubeconfig = kubeconfig
		m.agent.Start()
	}
	m.agent.WaitReady()
	c.Eventually(soon, func() error { return leadsTo(m.agent, loopback, next.Backends()...) })
}

// The balancer has lost its backends, so it accepts connections and closes them.
func TestDialsStaySteeredPastADeadBalancer(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, SANs: []string{lab.Floating.Addr().String()}})
	front := c.NewMachine("balancer")
	c.Float(front)
	extra := front.AddrPort(family, 8443)
	working := front.StartHAProxy(lab.Floating, c.Backends(), lab.HAProxyStock)
	front.StartHAProxy(extra, []netip.AddrPort{front.AddrPort(family, 1)}, lab.HAProxyStock)
	c.configureKubelet(c.worker, kubeletConf, lab.Floating.String())
	c.startAgent(lab.AgentOptions{Config: configOf(fmt.Sprintf("extraVIPs: [{address: %q}]", extra))})
	c.waitEndpoints(c.agent, lab.Floating.String()+" adopted")

	working.Kill()
	front.StartHAProxy(lab.Floating, []netip.AddrPort{front.AddrPort(family, 1)}, lab.HAProxyStock)
	c.Eventually(3*soon, func() error {
		silent := slices.ContainsFunc(c.agent.Status().Warnings, func(w model.Warning) bool { return w.Code == "endpoint-silent" })
		return equal("the agent has noticed", silent, true)
	})
	c.agent.Stop()

	dialer := c.worker.StartDialerAs("kubelet")
	c.Consistently(maps.Lease+2*time.Second, func() error {
		c.wantSpread(dialer.Dial(lab.Floating, 2), c.Backends()...)
		c.wantSpread(dialer.Dial(extra, 2), c.Backends()...)
		return nil
	})
}

// One control plane serves these steps, each of which has a node of its own.
func TestWhatANodeClaims(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, SANs: []string{lab.Floating.Addr().String()}})
	front := c.NewMachine("balancer")
	c.Float(front)
	front.StartHAProxy(lab.Floating, c.Backends(), lab.HAProxyStock)

	c.observeClaimsNothing(c.NewMachine("observer"))
	c.cutKubeletsFileShort(c.NewMachine("damaged"))
	c.keepTheBootUnitOnlyWhileNeeded()
}

func (c *cluster) observeClaimsNothing(node *lab.Machine) {
	c.configureKubelet(node, kubeletConf, lab.Floating.String())
	agent := c.startAgentOn(node, lab.AgentOptions{Config: configOf("mode: observe")})
	c.Eventually(soon, func() error {
		endpoints := agent.Status().Endpoints
		return equal(fmt.Sprint("would adopt, in ", endpoints), len(endpoints) == 1 && endpoints[0].WouldAdopt && !endpoints[0].Adopted, true)
	})
	c.must(equal("a VIP passes for steered", slices.ContainsFunc(agent.Status().VIPs, func(v status.VIP) bool { return !v.WouldSteer }), false))
	c.waitSaid(agent.Process, "would adopt")
	table, err := node.Apivip("status")
	c.must(errors.Join(err, equal("the heading, in "+table, strings.Contains(table, "WOULD STEER"), true)))
	for _, text := range []string{table, agent.Log()} {
		c.must(equal("would adopt, in "+text, strings.Contains(text, "would adopt") && !strings.Contains(text, "adopted"), true))
	}
	newDoctorNode(c.t, c.Lab, node).examine().says("would adopt " + lab.Floating.String())
	node.Destroy()
}

func (c *cluster) cutKubeletsFileShort(node *lab.Machine) {
	conf := c.configureKubelet(node, kubeletConf, lab.Floating.String())
	agent := c.startAgentOn(node, lab.AgentOptions{Config: configOf()})
	c.waitEndpoints(agent, lab.Floating.String()+" adopted")
	whole, err := os.ReadFile(conf)
	c.must(errors.Join(err, os.Truncate(conf, int64(len(whole)/2))))

	c.waitWarning(agent, "kubelet-unreadable", kubeletConf)
	agent.SetConfig(configOf("loopback: {enabled: false}"))
	c.waitWarning(agent, "config-rejected", "cannot tell whether kubelet needs it")
	c.must(leadsTo(agent, lab.Floating, c.Backends()...))

	agent.Stop()
	newDoctorNode(c.t, c.Lab, node).examine("--kubeconfig="+c.Kubeconfig(c.Backends()[0])).is(doctor.Warning, "bypass").says("kubelet-unreadable")
	_, err = node.Apivip("uninstall")
	c.must(equal(fmt.Sprint("a refusal, in ", err), strings.Contains(fmt.Sprint(err), "cannot tell whether kubelet depends on a VIP"), true))

	agent.Options.Config = configOf()
	agent.Start()
	c.waitWarning(agent, "kubelet-unreadable", kubeletConf)
	c.waitEndpoints(agent, lab.Floating.String()+" adopted")
	c.must(os.WriteFile(conf, whole, 0o600))
	c.waitNoWarnings(agent)
	node.Destroy()
}

func (c *cluster) keepTheBootUnitOnlyWhileNeeded() {
	host, conf := bootunit.Host{Root: c.worker.HostRoot}, filepath.Join(c.worker.HostRoot, kubeletConf)
	c.configureKubelet(c.worker, kubeletConf, lab.Floating.String())
	unitIsGone := func() error {
		return equal("the unit is gone", errors.Is(host.RestoresAtBoot(), bootunit.ErrNoUnit), true)
	}

	c.Notef("an earlier release has left the unit, though kubelet dials the balancer")
	c.must(errors.Join(host.Prepare("/bin/true", c.worker.StateDir, nil), host.Enable(), os.RemoveAll(filepath.Dir(host.Root+bootunit.Binary))))
	c.startAgent(lab.AgentOptions{Flags: []string{"--install-restore"}})
	c.Eventually(soon, unitIsGone)
	c.must(equal("the binary is missing", safefile.Missing(host.Root+bootunit.Binary), false))
	c.waitNoWarnings(c.agent)

	c.Notef("the command installs it, and the agent removes it after a revert")
	c.apivip("kubeconfig", conf)
	c.Consistently(3*time.Second, host.RestoresAtBoot)
	c.apivip("kubeconfig", "--revert", conf)
	c.Eventually(soon, unitIsGone)
	c.must(equal("the agent forgot its cluster", strings.Contains(c.agent.Log(), "another cluster"), false))

	c.Notef("with no agent too, and kubelet's VIP is back after a reboot")
	c.agent.Stop()
	c.apivip("kubeconfig", conf)
	c.must(host.RestoresAtBoot())
	c.worker.Reboot()
	c.apivip("restore")
	c.wantSpread(c.worker.Dial(loopback, 2), c.Backends()...)
}
