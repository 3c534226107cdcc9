package scenario_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/safefile"
	"github.com/apivip/apivip/test/lab"
)

// startKubeletStandIn runs a shell under kubelet's name and with its flags.
func (c *cluster) startKubeletStandIn(on *lab.Host, flags ...string) *lab.Process {
	program := filepath.Join(c.t.TempDir(), "kubelet")
	c.must(os.Symlink("/bin/sh", program))
	p := on.Start(program, append([]string{"-c", "echo started; sleep 600 & wait", "kubelet"}, flags...)...)
	p.WaitUntil("started", func() error { return equal("its output", strings.Contains(p.Log(), "started"), true) })
	return p
}

func (c *cluster) wantRemovable() {
	c.t.Helper()
	c.must(equal("a dry run", c.apivip("uninstall", "--dry-run"), "Nothing on this node depends on apivip.\n"))
}

func (c *cluster) wantRemoved(flags ...string) {
	c.t.Helper()
	c.must(equal("uninstall", c.apivip(append([]string{"uninstall"}, flags...)...), "apivip is removed from this node.\n"))
	c.must(equal("a dial", c.worker.Dial(loopback, 1)[0].Outcome, lab.Refused))
	root := c.worker.HostRoot
	for _, path := range []string{c.worker.BPFFS, c.worker.StateDir, root + bootunit.Binary, root + bootunit.Unit} {
		c.must(equal(path+" is gone", safefile.Missing(path), true))
	}
}

func (c *cluster) startAgentWithHostBinary(config ...string) {
	c.t.Helper()
	c.startAgent(lab.AgentOptions{Config: configOf(config...), Flags: []string{"--install-restore"}})
	c.waitSaved(c.Backends()...)
	c.Eventually(soon, bootunit.Host{Root: c.worker.HostRoot}.CanEnable)
}

// An installer that nobody has heard of gives kubelet a token, in a file of its own naming.
func TestRemovalWaitsForAnyInstallersKubelet(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	c.startAgentWithHostBinary()
	conf := c.KubeconfigWith(lab.KubeconfigOptions{ServiceAccount: "node"})
	c.apivip("kubeconfig", conf)

	t.Log("the kubelets of a nested cluster and of another machine are not this node's")
	c.startKubeletStandIn(&c.worker.NewPod("nested").Host, "--kubeconfig", conf)
	c.startKubeletStandIn(&c.Servers[0].Host, "--kubeconfig", conf)
	c.wantRemovable()

	t.Log("its own stops the removal, and a config without the VIP")
	kubelet := c.startKubeletStandIn(&c.worker.Host, "--kubeconfig", conf)
	remedy := fmt.Sprintf("%s kubeconfig --revert %s && systemctl restart kubelet", bootunit.Binary, conf)
	c.wantRefusal(remedy, "uninstall", "--dry-run")
	c.agent.SetConfig(configOf("service: {enabled: false}"))
	c.waitWarning(c.agent, "config-rejected", conf+" names the VIP")
	c.agent.SetConfig(configOf())

	t.Log("without the boot unit, kubeconfig and doctor know whose file it is")
	c.must(bootunit.Host{Root: c.worker.HostRoot}.Remove())
	c.wantRefusal("it is kubelet's", "kubeconfig", conf)
	report, _ := c.worker.Apivip("doctor", "-o", "json") // it fails, as it should
	c.must(equal("doctor names it", strings.Contains(report, conf+" names the VIP"), true))

	c.apivip("kubeconfig", "--revert", conf)
	c.wantRemovable()
	kubelet.Kill()

	t.Log("a name is followed, and one that does not resolve is in doubt")
	c.startKubeletStandIn(&c.worker.Host, "--kubeconfig="+c.KubeconfigWith(lab.KubeconfigOptions{Server: "api.test:7445"}))
	c.wantRefusal("api.test, which does not resolve", "uninstall", "--dry-run")
	c.worker.SetHosts(map[string][]netip.Addr{"api.test": {loopback.Addr()}})
	c.wantRefusal("names the VIP "+loopback.String()+"; set the server", "uninstall", "--dry-run")
	c.worker.SetHosts(map[string][]netip.Addr{"api.test": {c.Servers[0].Addr(family)}})
	c.wantRemovable()
	c.wantSpread(c.worker.Dial(loopback, 1), c.Backends()...)
}

// Nothing on the node says whose the file is, but the apiserver knows its token.
func TestKubeconfigAsksWhoseTokenItIs(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	c.startAgent(lab.AgentOptions{})
	conf := c.KubeconfigWith(lab.KubeconfigOptions{ServiceAccount: "anyone"})
	c.apivip("kubeconfig", conf)

	c.kubectl(c.Servers[0], "-n", "kube-system", "create", "secret", "generic", "bootstrap-token-abcdef", "--type=bootstrap.kubernetes.io/token",
		"--from-literal=token-id=abcdef", "--from-literal=token-secret=0123456789abcdef", "--from-literal=usage-bootstrap-authentication=true")
	user, err := c.worker.Kubectl(conf, "config", "view", "-o=jsonpath={.users[0].name}")
	_, unsetErr := c.worker.Kubectl(conf, "config", "unset", "users."+user+".tokenFile")
	_, setErr := c.worker.Kubectl(conf, "config", "set-credentials", user, "--token=abcdef.0123456789abcdef")
	c.must(errors.Join(err, unsetErr, setErr))
	c.Eventually(soon, func() error {
		_, err := c.worker.Apivip("kubeconfig", conf)
		return equal(fmt.Sprint("a refusal as kubelet's, in ", err), strings.Contains(fmt.Sprint(err), "it is kubelet's"), true)
	})
}

// apivip took the place of a load balancer, which is started again before the removal.
func TestRemovalGoesAheadWhereTheOldWayWorks(t *testing.T) {
	c := newSharedCluster(t)
	extra := local(8443)
	remote := c.Servers[0].AddrPort(family, 8443)
	c.startAgentWithHostBinary(fmt.Sprintf("extraVIPs: [{address: %q}, {address: %q}]", extra, remote))
	kubeletOn := func(vip netip.AddrPort) *lab.Process {
		conf := c.KubeconfigWith(lab.KubeconfigOptions{Server: vip.String(), TLSServerName: "kubernetes"})
		return c.startKubeletStandIn(&c.worker.Host, "--kubeconfig="+conf)
	}

	t.Log("a listener that is not the cluster does not serve kubelet")
	kubelet := kubeletOn(loopback)
	echo := c.worker.StartEcho(loopback)
	c.wantRefusal("names the VIP "+loopback.String(), "uninstall", "--dry-run")
	echo.Close()
	kubelet.Kill()

	t.Log("nor does kube-proxy, which kubelet has to start")
	c.worker.Run("ip", "address", "add", c.Service().Addr().String(), "dev", "lo")
	c.worker.StartHAProxy(c.Service(), c.Backends(), lab.HAProxyUnchecked)
	kubelet = kubeletOn(c.Service())
	c.wantRefusal("names the VIP "+c.Service().String(), "uninstall", "--dry-run")
	kubelet.Kill()

	t.Log("any process on an extra VIP counts, until something else takes connections there")
	holder := c.worker.StartDialer()
	holder.DialWith(lab.DialOptions{To: c.Service(), Count: 1, Hold: true})
	holder.DialWith(lab.DialOptions{To: remote, Count: 1, Hold: true})
	c.wantRefusal("is connected through the VIP "+remote.String(), "uninstall", "--dry-run")
	c.Servers[0].StartEcho(remote)
	c.wantRemovable()

	kubeletOn(extra)
	c.wantRefusal("names the VIP "+extra.String(), "uninstall", "--dry-run")
	c.worker.StartHAProxy(extra, c.Backends(), lab.HAProxyUnchecked)
	c.wantRemovable()
	c.agent.Stop()
	c.wantRemoved()
}

func TestUninstallTakesTheFlagsOfRun(t *testing.T) {
	c := newSharedCluster(t)
	// The lab's link would make the directories the same with the host's root in front.
	c.must(os.Remove(filepath.Join(c.worker.HostRoot, filepath.Dir(c.worker.StateDir))))
	c.startAgentWithHostBinary()
	conf := c.pointKubeletAt(loopback)
	c.Eventually(soon, bootunit.Host{Root: c.worker.HostRoot}.RestoresAtBoot)
	c.agent.Stop()

	c.wantRefusal("kubelet.conf names the VIP", "uninstall")
	c.must(os.Remove(conf))

	t.Log("with a wrong flag it removes nothing")
	wrong := filepath.Join(t.TempDir(), "wrong")
	c.wantRefusal("pass the --bpffs", "uninstall", "--force", "--bpffs="+wrong)
	c.wantRefusal("pass the --state-dir", "uninstall", "--state-dir="+wrong)
	c.wantRefusal("the --cgroup that", "uninstall", "--cgroup="+wrong)
	c.wantRefusal("--host-root: ", "uninstall", "--host-root="+wrong)
	c.wantSpread(c.worker.Dial(loopback, 1), c.Backends()...)
	c.waitSaved(c.Backends()...)
	c.must(bootunit.Host{Root: c.worker.HostRoot}.RestoresAtBoot())

	t.Log("it does not claim success beside a second installation")
	second := c.worker.BPFFS + "-second"
	c.apivip("restore", "--bpffs="+second)
	c.wantRefusal("still on the node: the program apivip_", "uninstall")
	c.wantRemoved("--bpffs="+second, "--force")
	c.wantRemoved() // again, as a pod that restarts does
}

// The cleaner's pod has no mounts, and reaches everything through the host's root.
func TestUninstallFromAPodWithNoMounts(t *testing.T) {
	c := newSharedCluster(t)
	c.startAgentWithHostBinary("attach: children")
	c.agent.Stop()
	const dir = "/only-on-the-host"
	c.must(errors.Join(
		os.Symlink(filepath.Dir(c.worker.StateDir), c.worker.HostRoot+dir),
		os.Symlink(c.worker.Cgroup, c.worker.HostRoot+dir+"-cgroup"),
	))
	flags := []string{"--state-dir=" + dir + "/state", "--bpffs=" + dir + "/bpffs/apivip", "--cgroup=" + dir + "-cgroup"}

	c.must(equal("status finds it", strings.Contains(c.apivip(append([]string{"status"}, flags...)...), c.Backends()[0].String()), true))
	kubelet := c.startKubeletStandIn(&c.worker.Host, "--kubeconfig="+c.Kubeconfig(loopback))
	c.wantRefusal("names the VIP", append([]string{"uninstall"}, flags...)...)
	kubelet.Kill()
	c.wantRefusal("pass the --bpffs", "uninstall", "--bpffs="+dir+"/wrong")
	c.wantRemoved(flags...)
}
