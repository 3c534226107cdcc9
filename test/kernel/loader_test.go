package kernel_test

import (
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

func TestPinsOutliveTheirLoaderAndAreAdopted(t *testing.T) {
	r := newRig(t)
	dialer := r.node.StartDialer()
	dials := dialer.Dial(service4, 1)
	r.close()
	dials = append(dials, dialer.Dial(service4, 1)...)

	r.open()
	r.attach()
	r.wantSpread(append(dials, dialer.Dial(service4, 1)...), r.v4...)
	r.must(equal("steered, over both lives", r.counts().Outcomes[maps.Steered], 3))
	r.must(equal("programs on the hook", r.node.ProgramsOnConnect(), 1))
}

func TestASecondAgentIsLockedOut(t *testing.T) {
	r := newRig(t)
	_, err := loader.Open(r.node.BPFFS)
	for _, err := range []error{err, loader.Uninstall(r.node.BPFFS, func() {})} {
		if !errors.Is(err, loader.ErrLocked) {
			t.Errorf("got %v, want %v", err, loader.ErrLocked)
		}
	}
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)
}

func TestADetachedLinkIsMadeAgain(t *testing.T) {
	r := newRig(t)
	pins, err := filepath.Glob(filepath.Join(r.node.BPFFS, "v*/links/*/apivip_connect4"))
	r.must(err)
	r.node.Run("bpftool", "link", "detach", "pinned", pins[0])
	r.wantOutcome(r.node.Dial(service4, 1), lab.Unreachable)

	r.attach()
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)
}

func TestMovingToAnotherCgroupLeavesTheFirst(t *testing.T) {
	r := newRig(t)
	r.must(r.attachTo(r.node.ProcessCgroup))
	r.must(equal("programs on the first", r.node.ProgramsOnConnect(), 0))
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)
}

func TestUninstallRemovesOnlyOurs(t *testing.T) {
	r := newRig(t)
	neighbour := r.node.AttachNeighbour(lab.Shared)
	theirs, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	r.must(err)
	defer theirs.Close()
	r.must(theirs.Pin(filepath.Join(r.node.BPFFS, "theirs")))
	dialer := r.node.StartDialer()
	dialer.DialWith(lab.DialOptions{To: service4, Stream: true})

	r.close()
	r.must(loader.Uninstall(r.node.BPFFS, func() {}))

	r.wantOutcome(r.node.Dial(service4, 1), lab.Unreachable)
	r.must(equal("dials that the neighbour saw", neighbour.Seen(), 2))
	r.must(equal("the open connection", dialer.Dials()[0].End, lab.Pending))
	left, err := filepath.Glob(filepath.Join(r.node.BPFFS, "*"))
	r.must(err)
	r.must(equal("what is left", strings.Join(left, " "), filepath.Join(r.node.BPFFS, "theirs")))
	for _, hook := range []ebpf.AttachType{ebpf.AttachCGroupSockOps, ebpf.AttachCGroupInet6Connect, ebpf.AttachCgroupInet4GetPeername} {
		cgroup, err := os.Open(r.node.Cgroup)
		r.must(err)
		result, err := link.QueryPrograms(link.QueryOptions{Target: int(cgroup.Fd()), Attach: hook})
		r.must(errors.Join(err, cgroup.Close()))
		r.must(equal("programs on "+hook.String(), len(result.Programs), 0))
	}
	r.must(loader.Uninstall(r.node.BPFFS, func() {})) // a second time is harmless
}

func TestAMissingBPFFSIsMountedAndUnmounted(t *testing.T) {
	r := newBareRig(t)
	r.node.BPFFS = filepath.Join(t.TempDir(), "pins")
	t.Cleanup(func() { _ = unix.Unmount(r.node.BPFFS, unix.MNT_DETACH) }) // if the test fails
	r.install()
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)

	r.close()
	r.must(loader.Uninstall(r.node.BPFFS, func() {}))
	if _, err := os.Stat(r.node.BPFFS); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the mount point is still there: %v", err)
	}
}

// This only looks. Nothing is ever attached to the machine's root.
func TestTheRootCgroupIsFound(t *testing.T) {
	r := newBareRig(t)
	root, err := loader.LookForCgroup()
	r.must(err)
	r.must(equal(root+" is above the lab's cgroups", strings.HasPrefix(r.node.Cgroup, root+"/"), true))
}

func TestWrongDirectoriesAreNamed(t *testing.T) {
	r := newRig(t)
	full := t.TempDir()
	r.must(os.WriteFile(filepath.Join(full, "precious"), nil, 0o600))
	_, openErr := loader.Open(full)

	for want, err := range map[string]error{
		"would hide the files":           openErr,
		"not on a cgroup v2 file system": r.attachTo(full),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)
}

func TestNoDescriptorLeaks(t *testing.T) {
	r := newRig(t)
	r.node.NewPod("pod").StartDialer().Dials()       // a process, so that its namespace is entered
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // finalizers would hide a leak
	// By what they lead to, as a finalizer that is already due may close an earlier test's.
	open := func() map[string]int {
		links, err := filepath.Glob("/proc/self/fd/*")
		r.must(err)
		targets := map[string]int{}
		for _, link := range links {
			if target, err := os.Readlink(link); err == nil {
				targets[target]++
			}
		}
		return targets
	}

	before := open()
	for range 3 {
		r.close()
		r.install()
		_, err := r.sockets().Census(nil, nil)
		r.must(err)
	}
	for target, count := range open() {
		if count > before[target] {
			t.Errorf("%d descriptors lead to %s, where there were %d", count, target, before[target])
		}
	}
}
