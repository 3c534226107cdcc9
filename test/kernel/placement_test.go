package kernel_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

func newAutoRig(t *testing.T) *rig {
	t.Helper()
	r := newBareRig(t)
	r.placement = loader.Auto
	return r
}

func TestAutoComesBeforeASocketBalancerInEitherOrder(t *testing.T) {
	for _, order := range []string{"it is first", "we are first"} {
		t.Run(order, func(t *testing.T) {
			r := newAutoRig(t)
			pod := r.node.NewPod("pod")
			balancer := func() { r.node.AttachRewriter("cil_sock4_connect", service4.Addr(), netip.MustParseAddr("192.0.2.99")) }
			if order == "it is first" {
				balancer()
				r.install()
			} else {
				r.install()
				balancer()
			}

			for _, host := range []*lab.Host{&r.node.Host, &pod.Host} {
				dials := host.Dial(service4, 3)
				r.wantSpread(dials, r.v4...)
				r.must(equal("getpeername", dials[0].PeerName, service4))
			}
		})
	}
}

func TestAutoCoversTheRootAndNewChildrenAndCountsOnce(t *testing.T) {
	r := newAutoRig(t)
	r.install()
	for _, host := range []*lab.Host{&r.node.Host, r.node.InCgroup(""), r.node.InCgroup("kubelet")} {
		r.wantSpread(host.Dial(loopback4, 3), r.v4...)
		r.wantSpread(host.Dial(service6, 3), r.v6...)
	}
	r.attach()
	for _, host := range []*lab.Host{&r.node.Host, r.node.InCgroup(""), r.node.InCgroup("kubelet")} {
		host.Dial(r.v4[0], 1)
	}
	r.must(equal("steered", r.counts().Outcomes[maps.Steered], 18))
	r.must(equal("established", r.counts().Endings[maps.Established], 18))
	r.must(equal("not for a VIP", r.counts().Outcomes[maps.NotVIP], 3))
}

func TestAChildThatCannotBeHookedIsReported(t *testing.T) {
	r := newAutoRig(t)
	held := r.node.InCgroup("held")
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "holder", Type: ebpf.CGroupSockAddr, AttachType: ebpf.AttachCGroupInet4Connect,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()},
	})
	r.must(err)
	defer program.Close()
	cgroup, err := os.Open(filepath.Join(r.node.Cgroup, "held"))
	r.must(err)
	defer cgroup.Close()
	r.must(link.RawAttachProgram(link.RawAttachProgramOptions{Target: int(cgroup.Fd()), Program: program, Attach: ebpf.AttachCGroupInet4Connect}))

	r.install()
	r.wantSpread(held.Dial(service4, 3), r.v4...)
	if err := r.pins.ChildErr(); err == nil || !strings.Contains(err.Error(), `"holder"`) {
		t.Fatalf("got %v, want an error that names the holder", err)
	}

	r.must(link.RawDetachProgram(link.RawDetachProgramOptions{Target: int(cgroup.Fd()), Program: program, Attach: ebpf.AttachCGroupInet4Connect}))
	r.attach()
	r.must(r.pins.ChildErr())
}

func TestAnOldCiliumStartsBesideAuto(t *testing.T) {
	r := newRig(t)
	r.must(equal("it fails beside a link on the root", r.node.StartOldCilium() != nil, true))

	r.placement = loader.Auto
	r.attach()
	r.must(r.node.StartOldCilium())
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)

	r.attach()
	r.wantSpread(r.node.InCgroup("").Dial(service4, 3), r.v4...)
}

func TestBackstopsAreReplacedAndRemoved(t *testing.T) {
	r := newAutoRig(t)
	r.install()
	// It is behind us, and would take the Service address if a restart changed the order.
	detach := r.node.AttachRewriter("later", service4.Addr(), netip.MustParseAddr("192.0.2.99"))
	for range 2 {
		r.close()
		r.install()
	}
	r.wantSpread(r.node.InCgroup("").Dial(service4, 3), r.v4...)
	detach()

	for _, step := range []struct {
		placement loader.Placement
		programs  int
	}{{loader.Auto, 1}, {loader.OnChildren, 0}, {loader.Auto, 1}, {loader.OnRoot, 1}, {loader.Auto, 1}} {
		r.placement = step.placement
		r.attach()
		r.must(equal("programs on the root with "+string(step.placement), r.node.ProgramsOnConnect(), step.programs))
		r.wantSpread(r.node.Dial(service4, 3), r.v4...)
	}

	t.Log("one whose pins were deleted by hand goes too")
	r.close()
	r.must(os.RemoveAll(r.node.BPFFS))
	r.install()
	r.must(equal("programs on the root", r.node.ProgramsOnConnect(), 1))

	r.close()
	r.must(loader.Uninstall(r.node.BPFFS, func() {}))
	r.Eventually(soon, func() error { // links that are only unpinned go a little later
		return equal("what bpftool finds", r.node.Run("sh", "-c", `bpftool cgroup tree "$0" | grep apivip_ || true`, r.node.Cgroup), "")
	})
}
