package kubeadm_test

import (
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apivip/apivip/test/vm/checks"
)

const kindModule = "sigs.k8s.io/kind@v0.33.0"

func TestKind(t *testing.T) {
	// The user's own kubeconfig is left alone.
	kubeconfig := "--kubeconfig=" + filepath.Join(t.TempDir(), "kubeconfig")
	show(t, exec.Command("go", "run", kindModule, "create", "cluster", kubeconfig, "--config="+inDeploy(t, "kind/cluster.yaml")))
	t.Cleanup(func() {
		show(t, exec.Command("go", "run", kindModule, "delete", "cluster", kubeconfig, "--name=apivip"))
	})

	const worker = "apivip-worker"
	nodes := containers{t}
	show(t, nodes.shell(worker, "apt-get update -q; apt-get install -qy --no-install-recommends bpftool"))
	checks.Run(t, adopt(t, nodes, []string{"apivip-control-plane", "apivip-control-plane2", "apivip-control-plane3"}, worker))
}

// containers are kind's nodes. They share this machine's kernel, so a power cut
// loses the pins and the processes, but nothing that was written.
type containers struct{ t *testing.T }

func (containers) shell(machine, script string) *exec.Cmd {
	return exec.Command("docker", "exec", "--interactive", machine, "sh", "-ec", script)
}

func (c containers) address(machine string) netip.Addr {
	c.t.Helper()
	text, err := output(exec.Command("docker", "inspect", "--format={{.NetworkSettings.Networks.kind.IPAddress}}", machine))
	must(c.t, err)
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	must(c.t, err)
	return addr
}

func (c containers) powerOff(machine string) { show(c.t, exec.Command("docker", "kill", machine)) }

func (c containers) powerOn(machine string) { show(c.t, exec.Command("docker", "start", machine)) }
