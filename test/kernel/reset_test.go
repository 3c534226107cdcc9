package kernel_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/test/lab"
)

// wantCuts resets a backend, and fails unless that many sockets went by that method.
func (r *rig) wantCuts(backend netip.AddrPort, count int, method sockets.Method) {
	r.t.Helper()
	cuts, err := r.sockets().Reset(sockets.To(backend))
	r.must(err)
	r.must(equal("sockets cut", len(cuts), count))
	for _, cut := range cuts {
		r.must(equal("method", cut.Method, method))
	}
}

// wantEnds waits until the connections to a backend have ended in one of these
// ways, and no others have ended.
func (r *rig) wantEnds(dialer *lab.Dialer, backend netip.AddrPort, ends ...lab.Outcome) {
	r.t.Helper()
	r.Eventually(soon, func() error {
		for _, dial := range dialer.Dials() {
			if dial.Peer == backend && !slices.Contains(ends, dial.End) || dial.Peer != backend && dial.End != lab.Pending {
				return fmt.Errorf("the connection to %s stands at %q", dial.Peer, dial.End)
			}
		}
		return nil
	})
}

func TestResetCutsBothEnds(t *testing.T) {
	for name, options := range map[string]lab.DialOptions{
		"idle IPv4":   {To: service4, Hold: true},
		"idle IPv6":   {To: service6, Hold: true},
		"idle mapped": {To: lab.Mapped(service4), Hold: true},
		"busy IPv4":   {To: service4, Stream: true},
		"busy IPv6":   {To: service6, Stream: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			backends := r.v4
			if options.To == service6 {
				backends = r.v6
			}
			r.route(r.v4[:2], r.v6[:2])
			options.Count = 4
			onNode, inPod, direct := r.node.StartDialer(), r.node.NewPod("pod").StartDialer(), r.node.StartDialer()
			onNode.DialWith(options)
			inPod.DialWith(options)
			direct.DialWith(lab.DialOptions{To: backends[0], Hold: true})

			r.wantCuts(backends[0], 4, sockets.ByReset)

			r.wantEnds(onNode, backends[0], lab.EOF)
			r.wantEnds(inPod, backends[0], lab.EOF)
			r.Eventually(soon, func() error { return equal("sockets at the server", r.echoes[backends[0]].Open(), 1) })
			r.must(equal("the direct connection", direct.Dials()[0].End, lab.Pending))
		})
	}
}

// eachWayToCut runs a test for an eviction and for a drain. cut takes the first backend.
func eachWayToCut(t *testing.T, test func(r *rig, cut func() error)) {
	t.Helper()
	for name, way := range map[string]func(sockets.Node, sockets.Target) ([]sockets.Cut, error){
		"at once": sockets.Node.Reset,
		"paced": func(n sockets.Node, target sockets.Target) ([]sockets.Cut, error) {
			return drain(context.Background(), n, target, 0, time.Now().Add(soon))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.route(r.v4[:1], nil)
			test(r, func() error {
				_, err := way(r.sockets(), sockets.To(r.v4[0]))
				return err
			})
		})
	}
}

func TestACutClientCanWriteUntilItHasHadTimeToClose(t *testing.T) {
	eachWayToCut(t, func(r *rig, cut func() error) {
		fd := r.socket()
		r.must(connect(fd, service4))
		r.must(unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: int64(soon.Seconds())}))
		write := func() error { return unix.Send(fd, []byte("request"), unix.MSG_NOSIGNAL) }
		done := make(chan error, 1)

		go func() { done <- cut() }()

		size, err := 0, error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			size, err = unix.Read(fd, make([]byte, 1))
		}
		r.must(err)
		r.must(equal("bytes before the end", size, 0))
		for range 10 { // time for the server's end to go, and for its RSTs to come
			r.must(write())
			time.Sleep(10 * time.Millisecond)
		}
		r.must(<-done)
		r.must(equal("a write once the time is up", write(), error(unix.EPIPE)))
		r.Eventually(soon, func() error { return equal("sockets at the server", r.echoes[r.v4[0]].Open(), 0) })
	})
}

// A socket that was left to retransmit could deliver a request long after it had failed.
func TestACutLeavesNoSocketAndNoFilter(t *testing.T) {
	eachWayToCut(t, func(r *rig, cut func() error) {
		pod := r.node.NewPod("pod")
		dialer := pod.StartDialer()
		dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})
		r.server.Unplug()

		r.must(cut())

		r.wantEnds(dialer, r.v4[0], lab.EOF)
		r.must(equal("the pod's sockets", strings.TrimSpace(pod.Run("ss", "-Htn")), ""))
		cgroup, err := os.Open(r.node.Cgroup)
		r.must(err)
		defer cgroup.Close()
		filters, err := link.QueryPrograms(link.QueryOptions{Target: int(cgroup.Fd()), Attach: ebpf.AttachCGroupInetIngress})
		r.must(err)
		r.must(equal("filters", len(filters.Programs), 0))
	})
}

// Its protocol may have nothing but the end of the stream to end a response.
func TestAnotherPoolsClientGetsNoFIN(t *testing.T) {
	eachWayToCut(t, func(r *rig, cut func() error) {
		other := netip.MustParseAddrPort("10.96.0.2:443")
		r.must(r.path.Apply([]model.Route{{VIP: other, Kind: model.ExtraVIP, Pool: 1, Node: r.v4[:1]}}))
		dialer := r.node.StartDialer()
		dialer.DialWith(lab.DialOptions{To: other, Hold: true})

		r.must(cut())

		r.wantEnds(dialer, r.v4[0], lab.Reset)
	})
}

// That is all that uninstall has.
func TestADropFilterThatCannotBeAttachedIsReported(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], nil)
	node, warnings := r.sockets(), map[string]error{}
	node.Warn = func(p problem.Problem, err error) { warnings[fmt.Sprint(p.Code)] = err }
	cut := func(want lab.Outcome) {
		dialer := r.node.StartDialer()
		dialer.DialWith(lab.DialOptions{To: service4, Hold: true})
		_, err := node.Reset(sockets.To(r.v4[0]))
		r.must(err)
		r.wantEnds(dialer, r.v4[0], want)
	}
	other, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupSKB, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()}})
	r.must(err)
	defer other.Close()
	cgroup, err := os.Open(r.node.Cgroup)
	r.must(err)
	defer cgroup.Close()

	// With no flags, the attachment is exclusive.
	r.must(link.RawAttachProgram(link.RawAttachProgramOptions{Target: int(cgroup.Fd()), Program: other, Attach: ebpf.AttachCGroupInetIngress}))
	cut(lab.Reset)
	r.must(equal("warned while the hook is taken", warnings["drop-filter"] != nil, true))

	r.must(link.RawDetachProgram(link.RawDetachProgramOptions{Target: int(cgroup.Fd()), Program: other, Attach: ebpf.AttachCGroupInetIngress}))
	cut(lab.EOF)
	r.must(warnings["drop-filter"])
}

func TestACutNeedsOnlyThePins(t *testing.T) {
	r := newRig(t)
	dialer := r.node.StartDialer()
	dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})
	pinned, err := loader.Inspect(r.node.BPFFS)
	r.must(err)
	defer pinned.Close()

	_, err = sockets.Node{Maps: pinned, Cgroup: r.node.Cgroup}.Reset(sockets.To(r.v4[0]))

	r.must(err)
	r.wantEnds(dialer, r.v4[0], lab.EOF)
}

func TestResetNeedsNoServer(t *testing.T) {
	r := newRig(t)
	dialer := r.node.NewPod("pod").StartDialer()
	dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Stream: true})
	r.server.Unplug()

	r.wantCuts(r.v4[0], 1, sockets.ByReset)
	r.wantEnds(dialer, r.v4[0], lab.EOF)
}

// Packets that wait in a queue take up their sender's room. Here they wait for ARP.
func TestResetsThatQueueForTheServerDoNotHoldUpTheClients(t *testing.T) {
	const count = 600
	r := newRig(t)
	r.route(r.v4[:1], nil)
	dialer := r.node.StartDialer()
	r.wantOutcome(dialer.DialWith(lab.DialOptions{To: service4, Count: count, Hold: true, NoPeer: true, Timeout: soon}), lab.OK)
	r.server.Destroy()
	r.node.Run("sh", "-ec", "echo 4000000 >/proc/sys/net/ipv4/neigh/eth0/unres_qlen_bytes; ip neighbour flush all")

	r.wantCuts(r.v4[0], count, sockets.ByReset)
	r.wantReset(dialer, count)
}

func TestResetEndsAPendingConnectWithoutARefusal(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], r.v6[:1])
	r.server.Unplug()
	for vip, backend := range map[netip.AddrPort]netip.AddrPort{service4: r.v4[0], service6: r.v6[0]} {
		dialer := r.node.NewPod("pod").StartDialer()
		dialer.DialWith(lab.DialOptions{To: vip, Background: true, Hold: true, Timeout: time.Minute})
		r.Eventually(soon, func() error {
			census, err := r.sockets().Census(nil, nil)
			r.must(err)
			return equal("pending connects", census.Counts.To(backend), 1)
		})

		r.wantCuts(backend, 1, sockets.ByReset)

		r.Eventually(soon, func() error {
			// The process may see the connect succeed before it sees the reset.
			if dial := dialer.Dials()[0]; dial.Outcome != lab.Reset && dial.End != lab.Reset {
				return fmt.Errorf("the dial stands at %q, %q", dial.Outcome, dial.End)
			}
			return nil
		})
	}
}

func TestASocketBehindAFirewallIsDestroyed(t *testing.T) {
	r := newRig(t)
	pod := r.node.NewPod("pod")
	dialer := pod.StartDialer()
	dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})
	pod.Run("nft", "add table ip own; add chain ip own out { type filter hook output priority 0; }; "+
		"add rule ip own out tcp flags & (fin | rst) != 0 drop")

	r.wantCuts(r.v4[0], 1, sockets.Destroyed)
	r.wantEnds(dialer, r.v4[0], lab.Aborted)
}

func TestAFirewallThatDropsFINsGetsItsClientARST(t *testing.T) {
	r := newRig(t)
	pod := r.node.NewPod("pod")
	dialer := pod.StartDialer()
	dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})
	pod.Run("nft", "add table ip own; add chain ip own out { type filter hook output priority 0; }; "+
		"add rule ip own out tcp flags fin drop")

	r.wantCuts(r.v4[0], 1, sockets.ByReset)
	r.wantEnds(dialer, r.v4[0], lab.Reset)
}

func TestResetPassesAStrictFirewall(t *testing.T) {
	r := newRig(t)
	r.routeWith(model.Terms{EveryPod: true})
	pod := r.node.NewPod("pod")
	for _, host := range []*lab.Host{&r.node.Host, &pod.Host} {
		for _, hook := range []string{"input", "forward", "output"} {
			host.Run("nft", fmt.Sprintf("add table inet own; add chain inet own %[1]s_ { type filter hook %[1]s priority 0; }; "+
				"add rule inet own %[1]s_ ct state invalid drop", hook))
		}
	}
	onNode, inPod := r.node.StartDialer(), pod.StartDialer()
	onNode.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})
	inPod.DialWith(lab.DialOptions{To: service4, Count: 3, Stream: true})

	r.wantCuts(r.v4[0], 2, sockets.ByReset)
	r.wantEnds(onNode, r.v4[0], lab.EOF)
	r.wantEnds(inPod, r.v4[0], lab.EOF)
	r.Eventually(soon, func() error { return equal("sockets at the server", r.echoes[r.v4[0]].Open(), 0) })
}

func TestAResetProcessRedialsElsewhere(t *testing.T) {
	r := newRig(t)
	dialer := r.node.StartDialer()
	// After a full turn, the next in line is the one that is reset.
	first := dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})[0].Peer
	r.wantCuts(first, 1, sockets.ByReset)

	if again := dialer.Dial(service4, 1)[0].Peer; again == first {
		t.Fatalf("the redial went to %s again", first)
	}
}

func TestAMultipathClientIsLeftAloneAndNamed(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], nil)
	r.must(connect(r.socketOf(unix.IPPROTO_MPTCP), service4))
	r.wantCuts(r.v4[0], 1, sockets.SkippedMultipath)
}
