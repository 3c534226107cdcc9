package kernel_test

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

var holdOne = lab.DialOptions{To: service4, Hold: true}

func (r *rig) routeHealthy(backends ...netip.AddrPort) {
	r.t.Helper()
	r.must(r.path.Apply([]model.Route{{VIP: service4, Kind: model.ServiceVIP, Node: backends, Pods: backends, Terms: model.Terms{Healthy: true}}}))
}

func (r *rig) rebalance(wantEven bool) []sockets.Cut {
	r.t.Helper()
	cuts, even, err := r.sockets().Rebalance(r.t.Context(), []string{"kubelet"})
	r.must(errors.Join(err, equal("all were in place", even, wantEven)))
	return cuts
}

// The agent and the kernel must agree on each home, or some of the first pass would be cut.
func TestOnlyThoseWhoseHomeHasComeBackMove(t *testing.T) {
	r := newRig(t)
	r.routeHealthy(r.v4[:2]...)
	pod := r.node.NewPod("pod")
	var daemons, others []*lab.Dialer
	for i := range 40 {
		host := []*lab.Host{&r.node.Host, &pod.Host}[i%2]
		daemons, others = append(daemons, host.StartDialerAs("kubelet")), append(others, host.StartDialer())
		daemons[i].DialWith(holdOne)
		others[i].DialWith(holdOne)
	}
	r.rebalance(true)

	r.routeHealthy(r.v4...)
	cuts := r.rebalance(false)

	for _, d := range slices.Concat(daemons, others) {
		cut := slices.ContainsFunc(cuts, func(c sockets.Cut) bool { return c.PID == d.Pid() })
		r.Eventually(soon, func() error { return equal("its connection has ended", d.Dials()[0].End != lab.Pending, cut) })
		if cut {
			r.must(equal("it is listed", slices.Contains(daemons, d), true))
			r.must(equal("its redial", d.DialWith(holdOne)[0].Peer, r.v4[2]))
		}
	}
	r.must(equal("some stay", len(cuts) < len(daemons), true))
	r.rebalance(true)
}

func TestAProcessWithManyConnectionsGivesUpAnEvenShare(t *testing.T) {
	r := newRig(t)
	r.routeHealthy(r.v4[:2]...)
	d := r.node.StartDialerAs("kubelet")
	d.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})

	r.routeHealthy(r.v4...)

	r.must(equal("connections cut", len(r.rebalance(false)), 1))
	r.must(equal("its redial", d.DialWith(holdOne)[0].Peer, r.v4[2]))
	r.rebalance(true)
}

func TestDistantBackendsServeOnlyWhenTheOthersFail(t *testing.T) {
	r := newRig(t)
	r.must(r.path.Apply([]model.Route{{VIP: service4, Kind: model.ServiceVIP, Node: r.v4, Distant: r.v4[1:]}}))
	r.wantSpread(r.node.Dial(service4, 6), r.v4[0])

	r.echoes[r.v4[0]].Close()

	r.must(equal("failed dials", len(r.node.Dial(service4, 6).Failed()), 1))
}

// A Go client dials once for each request that is waiting.
func TestAllOfAMovedProcessesFirstRedialsGoHome(t *testing.T) {
	r := newRig(t)
	d := r.node.StartDialerAs("kubelet")
	home := d.Dial(service4, 1)[0].Peer
	d.DialWith(holdOne)
	r.routeHealthy(r.v4...)
	var cutting sync.WaitGroup
	defer cutting.Wait()

	cutting.Go(func() { _, _, _ = r.sockets().Rebalance(t.Context(), []string{"kubelet"}) }) // the redials show what it did

	r.Eventually(soon, func() error { return equal("its end", d.Dials()[1].End, lab.EOF) })
	r.wantSpread(d.Dial(service4, 3), home)
	r.Eventually(soon, func() error { return equal("backends that it reaches later", len(d.Dial(service4, 3).ByPeer()), 3) })
}
