package kubeadm_test

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/apivip/apivip/test/vm/checks"
)

func TestVagrant(t *testing.T) {
	boxes := boxes{t, inDeploy(t, "vagrant")}
	t.Cleanup(func() { show(t, boxes.vagrant("destroy", "--force")) })
	show(t, boxes.vagrant("up"))
	checks.Run(t, adopt(t, boxes, []string{"cp-a", "cp-b", "cp-c"}, "worker"))
}

// boxes are the Vagrantfile's machines.
type boxes struct {
	t   *testing.T
	dir string
}

func (b boxes) vagrant(args ...string) *exec.Cmd {
	cmd := exec.Command("vagrant", args...)
	cmd.Dir = b.dir
	return cmd
}

// shell hands the script straight to ssh, with no terminal to alter the bytes.
func (b boxes) shell(machine, script string) *exec.Cmd {
	return b.vagrant("ssh", machine, "--", "-T", "sudo sh -ec '"+strings.ReplaceAll(script, "'", `'\''`)+"'")
}

func (b boxes) address(machine string) netip.Addr {
	b.t.Helper()
	text, err := output(b.shell(machine, "sed -n 's/.*--node-ip=//p' /etc/default/kubelet"))
	must(b.t, err)
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	must(b.t, err)
	return addr
}

func (b boxes) powerOff(machine string) { show(b.t, b.vagrant("halt", "--force", machine)) }

func (b boxes) powerOn(machine string) { show(b.t, b.vagrant("up", "--no-provision", machine)) }
