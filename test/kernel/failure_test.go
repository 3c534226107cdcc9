package kernel_test

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

func TestARefusalSteersEveryProcessForAWhile(t *testing.T) {
	r := newRig(t)
	first, second := r.node.StartDialer(), r.node.StartDialer()
	r.echoes[r.v4[0]].Close()

	r.must(equal("refused dials", len(first.Dial(service4, 3).Failed()), 1))
	r.wantSpread(second.Dial(loopback4, 4), r.v4[1:]...)
	r.must(equal("refusals counted", r.counts().Endings[maps.Refused], 1))

	t.Log("the mark outlasts its second while no agent has looked")
	r.listen(r.v4[0])
	r.Consistently(1500*time.Millisecond, func() error { return equal("backends reached", len(second.Dial(loopback4, 3).ByPeer()), 2) })
	r.must(r.path.Renew())
	r.wantSpread(second.Dial(loopback4, 3), r.v4...)
}

func TestMarksNeverEmptyTheSet(t *testing.T) {
	r := newRig(t)
	dialer := r.node.StartDialer()
	for _, backend := range r.v4 {
		r.echoes[backend].Close()
	}
	// Untranslated, these would be unreachable.
	r.wantOutcome(dialer.Dial(service4, 6), lab.Refused)

	r.listen(r.v4[1])
	r.must(equal("dials that found it", dialer.Dial(service4, 3).ByPeer()[r.v4[1]] > 0, true))
}

func TestRefusalsDoNotUpsetTheRotation(t *testing.T) {
	r := newRig(t)
	r.echoes[r.v4[0]].Close()
	r.echoes[r.v4[2]].Close()
	pod := r.node.NewPod("pod")
	for range 30 {
		r.must(equal("three dials found it", pod.Dial(service4, 3).ByPeer()[r.v4[1]] > 0, true))
	}
}

func TestAPodsRefusalDoesNotCountForTheNode(t *testing.T) {
	r := newRig(t)
	pod := r.node.NewPod("pod")
	r.node.Run("nft", "add table ip allowed; add chain ip allowed pods { type filter hook forward priority 0; }; "+
		"add rule ip allowed pods tcp dport 6001 reject with tcp reset")
	inPod, onNode := pod.StartDialer(), r.node.StartDialer()

	r.must(equal("refused dials", len(inPod.Dial(service4, 9).Failed()), 1))
	r.wantSpread(onNode.Dial(service4, 3), r.v4...)
}

func TestARedialSkipsTheSilentBackend(t *testing.T) {
	r := newRig(t)
	r.node.PartitionPort(r.v4[0].Port(), r.server)

	// The timeout is past the first retransmission of the SYN.
	dials := r.node.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 9, Timeout: 1500 * time.Millisecond})
	r.must(equal("dials that timed out", len(dials.Failed()), 1))
	r.must(equal("unanswered", r.counts().Endings[maps.Unanswered], 1))
}

func TestGivingUpEarlyMarksNoBackend(t *testing.T) {
	r := newRig(t)
	r.node.PartitionPort(r.v4[0].Port(), r.server)

	dials := r.node.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 6, Timeout: 500 * time.Millisecond})
	r.must(equal("dials that timed out", len(dials.Failed()), 2))
	r.must(equal("abandoned", r.counts().Endings[maps.Abandoned], 2))
}

// hints listens as the agent does. What it returns waits for a hint, and counts those that came before it.
func (r *rig) hints() (await func(netip.AddrPort, model.Sign) (others int)) {
	hints, ended := make(chan model.Event, 1024), make(chan error)
	go func() { ended <- r.path.Hints(r.t.Context(), func(e model.Event) { hints <- e }) }()
	r.t.Cleanup(func() { r.must(<-ended) })
	return func(backend netip.AddrPort, sign model.Sign) (others int) {
		r.t.Helper()
		for deadline := time.After(soon); ; others++ {
			select {
			case hint := <-hints:
				if hint == (model.Hinted{Backend: backend, Sign: sign}) {
					return others
				}
			case <-deadline:
				r.t.Fatalf("no hint that %s %s", backend, sign)
			}
		}
	}
}

func TestTheAgentHearsOfTrouble(t *testing.T) {
	r := newRig(t)
	await := r.hints()

	r.echoes[r.v6[0]].Close()
	r.node.Dial(service6, 3)
	await(r.v6[0], model.DialRefused)

	r.node.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 3, Stream: true})
	r.node.PartitionPort(r.v4[1].Port(), r.server)
	await(r.v4[1], model.Retransmitted)
}

// The agent would take the network for lossy, and wait longer before it left a failed server.
func TestADelayedAcknowledgementIsNoTrouble(t *testing.T) {
	const wanted = 10
	w := newPacketRig(t)
	await := w.hints()
	address := w.server.AddrPort(lab.IPv4, 6004)
	w.server.Do(func() {
		fd := w.plainSocket()
		w.must(errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Port: int(address.Port())}), unix.Listen(fd, 1024),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0))) // its connections inherit that
	})
	w.route([]netip.AddrPort{address}, w.v6[:1])
	guest := w.node.NewGuest("veth", lab.OnVeth)
	w.apply(forGuests)
	guestSocket := func() (fd int) {
		guest.Do(func() { fd = w.plainSocket() })
		return fd
	}

	w.echoes[w.v6[0]].Close()
	for sender, socket := range map[string]func() int{"the node": w.socket, "a guest": guestSocket} {
		for probes, tries := 0, 0; probes < wanted; tries++ {
			if tries == 20*wanted {
				t.Fatalf("%s: only %d of %d connections sent a segment again", sender, probes, tries)
			}
			probes += w.sendTwoSegments(socket(), service4)
		}
		w.node.Dial(service6, 1)
		if told := await(w.v6[0], model.DialRefused); told > wanted/2 { // on a starved machine one may really time out
			t.Errorf("%s: the agent heard of %d of them", sender, told)
		}
	}

	w.step("a guest's segments that are lost are trouble", func() {
		fd := guestSocket()
		w.must(connect(fd, service4))
		w.node.PartitionPort(address.Port(), w.server)
		w.writeTwoSegments(fd)
		await(address, model.Retransmitted)
	})
}

// plainSocket is of the calling thread's network namespace, and of no cgroup of the lab's.
func (r *rig) plainSocket() int {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	r.must(err)
	r.t.Cleanup(func() { unix.Close(fd) })
	return fd
}

func (r *rig) writeTwoSegments(fd int) {
	r.must(errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), unix.Send(fd, []byte("a"), 0), unix.Send(fd, []byte("b"), 0)))
}

// sendTwoSegments waits until they are acknowledged.
func (r *rig) sendTwoSegments(fd int, to netip.AddrPort) (retransmissions int) {
	r.must(connect(fd, to))
	r.writeTwoSegments(fd)
	r.Eventually(soon, func() error {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		r.must(err)
		retransmissions = int(info.Total_retrans)
		return equal("unacknowledged segments", info.Unacked, 0)
	})
	return retransmissions
}
