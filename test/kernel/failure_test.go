package kernel_test

import (
	"context"
	"net/netip"
	"testing"
	"time"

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

func TestTheAgentHearsOfTrouble(t *testing.T) {
	r := newRig(t)
	ctx, stop := context.WithCancel(t.Context())
	hints, ended := make(chan model.Event, 1024), make(chan error)
	go func() { ended <- r.path.Hints(ctx, func(e model.Event) { hints <- e }) }()
	defer func() {
		stop()
		r.must(<-ended)
	}()
	await := func(backend netip.AddrPort, sign model.Sign) {
		t.Helper()
		for deadline := time.After(soon); ; {
			select {
			case hint := <-hints:
				if hint == (model.Hinted{Backend: backend, Sign: sign}) {
					return
				}
			case <-deadline:
				t.Fatalf("no hint that %s %s", backend, sign)
			}
		}
	}

	r.echoes[r.v6[0]].Close()
	r.node.Dial(service6, 3)
	await(r.v6[0], model.DialRefused)

	r.node.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 3, Stream: true})
	r.node.PartitionPort(r.v4[1].Port(), r.server)
	await(r.v4[1], model.Retransmitted)
}
