package kernel_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/reset"
	"github.com/apivip/apivip/test/lab"
)

// wantCuts resets a backend, and fails unless that many sockets went by that method.
func (r *rig) wantCuts(backend netip.AddrPort, count int, method reset.Method) {
	r.t.Helper()
	cuts, err := r.sockets().Reset(reset.Target{Backend: backend})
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

			r.wantCuts(backends[0], 4, reset.ByReset)

			// If a writer is first to see the error, the reader gets EOF.
			r.wantEnds(onNode, backends[0], lab.Reset, lab.EOF)
			r.wantEnds(inPod, backends[0], lab.Reset, lab.EOF)
			r.Eventually(soon, func() error { return equal("sockets at the server", r.echoes[backends[0]].Open(), 1) })
			r.must(equal("the direct connection", direct.Dials()[0].End, lab.Pending))
		})
	}
}

func TestResetNeedsNoServer(t *testing.T) {
	r := newRig(t)
	dialer := r.node.NewPod("pod").StartDialer()
	dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Stream: true})
	r.server.Unplug()

	r.wantCuts(r.v4[0], 1, reset.ByReset)
	r.wantEnds(dialer, r.v4[0], lab.Reset, lab.EOF)
}

// Packets that wait in a queue take up their sender's room. Here they wait for ARP.
func TestResetsThatQueueForTheServerDoNotHoldUpTheClients(t *testing.T) {
	const sockets = 600
	r := newRig(t)
	r.route(r.v4[:1], nil)
	dialer := r.node.StartDialer()
	r.wantOutcome(dialer.DialWith(lab.DialOptions{To: service4, Count: sockets, Hold: true, NoPeer: true, Timeout: soon}), lab.OK)
	r.server.Destroy()
	r.node.Run("sh", "-ec", "echo 4000000 >/proc/sys/net/ipv4/neigh/eth0/unres_qlen_bytes; ip neighbour flush all")

	r.wantCuts(r.v4[0], sockets, reset.ByReset)
	r.wantReset(dialer, sockets)
}

func TestResetEndsAPendingConnectWithoutARefusal(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], r.v6[:1])
	r.server.Unplug()
	for vip, backend := range map[netip.AddrPort]netip.AddrPort{service4: r.v4[0], service6: r.v6[0]} {
		dialer := r.node.NewPod("pod").StartDialer()
		dialer.DialWith(lab.DialOptions{To: vip, Background: true, Hold: true, Timeout: time.Minute})
		r.Eventually(soon, func() error {
			census, err := r.sockets().Census()
			r.must(err)
			return equal("pending connects", census.Counts.Of(reset.Target{Backend: backend}), 1)
		})

		r.wantCuts(backend, 1, reset.ByReset)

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
		"add rule ip own out tcp flags rst drop")

	r.wantCuts(r.v4[0], 1, reset.Destroyed)
	r.wantEnds(dialer, r.v4[0], lab.Aborted)
}

func TestResetPassesAStrictFirewall(t *testing.T) {
	r := newRig(t)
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

	r.wantCuts(r.v4[0], 2, reset.ByReset)
	r.wantEnds(onNode, r.v4[0], lab.Reset)
	r.wantEnds(inPod, r.v4[0], lab.Reset, lab.EOF)
	r.Eventually(soon, func() error { return equal("sockets at the server", r.echoes[r.v4[0]].Open(), 0) })
}

func TestAResetProcessRedialsElsewhere(t *testing.T) {
	r := newRig(t)
	dialer := r.node.StartDialer()
	// After a full turn, the next in line is the one that is reset.
	first := dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})[0].Peer
	r.wantCuts(first, 1, reset.ByReset)

	if again := dialer.Dial(service4, 1)[0].Peer; again == first {
		t.Fatalf("the redial went to %s again", first)
	}
}

func TestAMultipathClientIsLeftAloneAndNamed(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], nil)
	r.must(connect(r.socketOf(unix.IPPROTO_MPTCP), service4))
	r.wantCuts(r.v4[0], 1, reset.SkippedMultipath)
}
