package kernel_test

import (
	"context"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

func methodsOf(cuts []sockets.Cut) map[sockets.Method]int {
	methods := map[sockets.Method]int{}
	for _, cut := range cuts {
		methods[cut.Method]++
	}
	return methods
}

// drain is one with no heartbeats.
func drain(ctx context.Context, n sockets.Node, target sockets.Target, spread time.Duration, deadline time.Time) ([]sockets.Cut, error) {
	moves, err := n.Move(ctx, target, sockets.Policy{Spread: spread, Deadline: deadline, Drain: true})
	return moves.Cuts, err
}

// whenIdle stands in for the heartbeats of servers on which no request has been open for a minute.
func whenIdle() sockets.Policy {
	return sockets.Policy{Deadline: time.Now().Add(soon), Evidence: func(netip.AddrPort) sockets.Evidence {
		return sockets.Evidence{Sampled: true, Quick: true, EndedBefore: time.Now(), AsOf: time.Now().Add(-time.Minute)}
	}}
}

func TestPacingSpreadsItsCuts(t *testing.T) {
	const spread = 4 * time.Second
	r := newRig(t)
	for vip, backend := range map[netip.AddrPort]netip.AddrPort{lab.Mapped(service4): r.v4[0], service6: r.v6[0]} {
		dialer := r.node.NewPod("pod").StartDialer()
		dialer.DialWith(lab.DialOptions{To: vip, Count: 60, Hold: true})

		cuts, err := drain(t.Context(), r.sockets(), sockets.To(backend), spread, time.Now().Add(soon))

		r.must(err)
		r.must(equal("cut when quiet", methodsOf(cuts)[sockets.WhenQuiet], 20))
		r.wantEnds(dialer, backend, lab.EOF)
		r.Eventually(soon, func() error { return equal("open at the server", r.echoes[backend].Open(), 0) })
		var ends []time.Time
		for _, dial := range dialer.Dials() {
			if dial.Peer == backend {
				ends = append(ends, dial.EndedAt)
			}
		}
		slices.SortFunc(ends, time.Time.Compare)
		if took := ends[len(ends)-1].Sub(ends[0]); took < spread/20 {
			t.Errorf("all were cut within %s", took)
		}
	}
}

func TestPacingCutsTheRestAtTheDeadline(t *testing.T) {
	r := newRig(t)
	dialer := r.node.NewPod("pod").StartDialer()
	dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Stream: true})

	cuts, err := drain(t.Context(), r.sockets(), sockets.To(r.v4[0]), 0, time.Now().Add(500*time.Millisecond))

	r.must(err)
	r.must(equal("cut regardless", methodsOf(cuts)[sockets.ByReset], 1))
	r.wantEnds(dialer, r.v4[0], lab.EOF)
}

func TestPacingCanBeCalledOff(t *testing.T) {
	r := newRig(t)
	dialer := r.node.NewPod("pod").StartDialer()
	dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})
	ctx, callOff := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer callOff()

	cuts, err := drain(ctx, r.sockets(), sockets.To(r.v4[0]), 1000*time.Hour, time.Now().Add(soon))

	r.must(err)
	r.must(equal("sockets cut", len(cuts), 0))
	r.wantEnds(dialer, netip.AddrPort{})
}

func TestAnEvictionSparesAnotherPoolsVIP(t *testing.T) {
	r := newRig(t)
	other := netip.MustParseAddrPort("10.96.0.2:443")
	r.must(r.path.Apply(append(usualRoutes(r.v4[:1], r.v6), model.Route{VIP: other, Kind: model.ExtraVIP, Pool: 1, Node: r.v4, Pods: r.v4})))
	ours, theirs := r.node.NewPod("ours").StartDialer(), r.node.NewPod("theirs").StartDialer()
	ours.DialWith(lab.DialOptions{To: service4, Hold: true})
	r.wantSpread(theirs.DialWith(lab.DialOptions{To: other, Count: 3, Hold: true}), r.v4...)

	_, err := r.sockets().Reset(sockets.To(r.v4[0], other))

	r.must(err)
	r.wantEnds(ours, r.v4[0], lab.EOF)
	r.wantEnds(theirs, netip.AddrPort{})
}
