package scenario_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

func TestConfigChanges(t *testing.T) {
	c := newSharedCluster(t)
	c.startAgent(lab.AgentOptions{Config: configOf()})
	client := c.StartClient(c.worker, lab.ClientOptions{Kubeconfig: c.Kubeconfig(loopback), Informers: 1})
	client.WaitWorking()
	client.Reset()
	extra := local(7345)
	good := fmt.Sprintf("extraVIPs: [{address: %q}]", extra)

	t.Log("a good one takes effect")
	nowhere := c.worker.AddrPort(family, 9)
	c.agent.SetConfig(configOf(good, fmt.Sprintf("seeds: [%q]", nowhere)))
	c.waitDial(extra, lab.OK)
	c.agent.WaitState(model.Down, nowhere)

	t.Log("an invalid one does not, also after a restart")
	c.agent.SetConfig(configOf("lopback: {enabled: false}"))
	for range 2 {
		c.waitWarning(c.agent, "config-rejected", `line 3: unknown key "lopback"`)
		c.must(equal("the metric", c.agent.Metric("apivip_warning", `code="config-rejected"`), 1))
		c.waitSaid(c.agent.Process, "lopback")
		c.agent.Restart()
		c.agent.WaitReady()
		c.wantSpread(c.worker.Dial(extra, 1), c.Backends()...)
	}

	t.Log("nor does one that removes a VIP in use")
	c.agent.SetConfig(configOf(good, "loopback: {port: 7000}"))
	c.waitWarning(c.agent, "config-rejected", "removes the VIP "+loopback.String())
	c.agent.Restart()
	c.waitWarning(c.agent, "config-rejected", "removes the VIP "+loopback.String())
	c.wantSpread(c.worker.Dial(loopback, 1), c.Backends()...)

	t.Log("or one that kubelet's file names, though no socket shows it")
	kubelet := c.pointKubeletAt(extra)
	c.agent.SetConfig(configOf())
	c.waitWarning(c.agent, "config-rejected", "kubelet.conf names")
	c.agent.SetConfig(configOf(good))
	c.waitNoWarnings(c.agent)
	c.must(os.Remove(kubelet))
	c.pointKubeletAt(c.Backends()[0])

	t.Log("a VIP at which a program listens waits")
	taken := c.worker.StartEcho(local(8080)).Address
	shadowing := fmt.Sprintf("extraVIPs: [{address: %q}]", taken)
	c.agent.SetConfig(configOf(shadowing))
	c.waitWarning(c.agent, "vip-taken", taken.String())
	c.wantSpread(c.worker.Dial(taken, 1), taken)

	t.Log("unless the config says otherwise")
	c.agent.SetConfig(configOf(shadowing, "loopback: {enabled: false}", "allow: {removingBusyVIPs: true, shadowingListeners: true}"))
	c.waitDial(loopback, lab.Refused)
	c.waitSpread(taken, c.Backends()...)
	c.waitNoWarnings(c.agent)

	t.Log("a file on the host overrides the mode")
	override := filepath.Join(c.worker.StateDir, "mode")
	c.must(os.WriteFile(override, []byte("steer\n"), 0o600))
	c.Eventually(soon, func() error { return equal("mode", c.agent.Status().Mode, model.Steer) })
	c.must(os.Remove(override))
	c.Eventually(soon, func() error { return equal("mode", c.agent.Status().Mode, model.Evict) })

	c.must(equal("redials through all this", c.wantUnharmed(lab.Clients{client}).Dials, 0))
}

func TestAttachToChildren(t *testing.T) {
	c := newSharedCluster(t)
	c.startAgent(lab.AgentOptions{Config: configOf()})
	early := c.worker.NewPod("early")

	c.agent.SetConfig(configOf("attach: children"))

	c.Eventually(soon, func() error {
		c.wantSpread(early.Dial(c.Service(), 5), c.Backends()...)
		return equal("programs on the root", c.worker.ProgramsOnConnect(), 0)
	})
	c.wantSpread(c.worker.Dial(c.Service(), 1), c.Backends()...)

	t.Log("a new cgroup is followed, and a deleted one let go")
	late := c.worker.NewPod("late")
	links := func() int {
		dirs, err := filepath.Glob(filepath.Join(c.worker.BPFFS, "v*/links/*"))
		c.must(err)
		return len(dirs)
	}
	// Sooner than the periodic check would.
	c.Eventually(soon/3, func() error { return equal("its dial", late.Dial(c.Service(), 1)[0].Outcome, lab.OK) })
	before := links()
	late.Delete()
	c.Eventually(soon, func() error { return equal("cgroups with links", links(), before-1) })

	t.Log("a program on the root that a link below would switch off is named, and left running")
	other := c.NewMachine("other")
	neighbour := other.AttachNeighbour(lab.Overridable)
	c.waitUnready(other.StartAgent(c.agent.Options), "BPF_F_ALLOW_OVERRIDE")
	seen := neighbour.Seen()
	other.Dial(c.Servers[0].Backend(), 1)
	c.must(equal("it still runs", neighbour.Seen() > seen, true))
}
