package kernel_test

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/apivip/apivip/controlplane/decide"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

var holdOne = lab.DialOptions{To: service4, Hold: true}

func (r *rig) routeHealthy(backends ...netip.AddrPort) {
	r.t.Helper()
	r.must(r.path.Apply([]model.Route{{VIP: service4, Kind: model.ServiceVIP, Node: backends, Pods: backends, Terms: model.Terms{Healthy: true}}}))
}

func (r *rig) tryToRebalance() (sockets.Moves, error) {
	return r.sockets().Rebalance(r.t.Context(), []string{"kubelet"}, whenIdle(), func(all []model.Connection) sockets.Surplus {
		return decide.NewSurplus("node", model.MoveOrder{}, nil, all)
	})
}

func (r *rig) rebalance(wantCuts int) []sockets.Cut {
	r.t.Helper()
	moves, err := r.tryToRebalance()
	r.must(errors.Join(err, equal("finished", moves.Finished, true), equal("connections cut", len(moves.Cuts), wantCuts)))
	return moves.Cuts
}

func TestOnlyTheSurplusMovesToAServerThatHasComeBack(t *testing.T) {
	r := newRig(t)
	pod := r.node.NewPod("pod")
	var daemons, others []*lab.Dialer
	for i := range 30 {
		r.routeHealthy(r.v4[i/18]) // 18 on the first, and 12 on the second
		host := []*lab.Host{&r.node.Host, &pod.Host}[i%2]
		daemons, others = append(daemons, host.StartDialerAs("kubelet")), append(others, host.StartDialer())
		daemons[i].DialWith(holdOne)
		others[i].DialWith(holdOne)
	}

	r.routeHealthy(r.v4...)
	cuts := r.rebalance(10)

	for _, d := range slices.Concat(daemons, others) {
		cut := slices.ContainsFunc(cuts, func(c sockets.Cut) bool { return c.PID == d.Pid() })
		r.Eventually(soon, func() error { return equal("its connection has ended", d.Dials()[0].End != lab.Pending, cut) })
		if cut {
			r.must(equal("it is listed", slices.Contains(daemons, d), true))
			r.must(equal("its redial", d.DialWith(holdOne)[0].Peer, r.v4[2]))
		}
	}
	r.rebalance(0)
}

// The agent has yet to take the failed server out of the map when its clients dial again.
func TestAFailedServersClientsDoNotAllRedialToOne(t *testing.T) {
	const clients = 40
	r := newRig(t)
	redials := map[netip.AddrPort]int{}
	for range clients {
		d := r.node.StartDialer()
		r.routeHealthy(r.v4[0])
		d.Dial(service4, 1)
		r.routeHealthy(r.v4...)
		redials[d.Dial(service4, 1)[0].Peer]++
	}
	if min(redials[r.v4[1]], redials[r.v4[2]]) < clients/10 {
		t.Errorf("the redials went to %v", redials)
	}
}

func TestAProcessWithManyConnectionsGivesUpAnEvenShare(t *testing.T) {
	r := newRig(t)
	r.routeHealthy(r.v4[:2]...)
	d := r.node.StartDialerAs("kubelet")
	d.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})

	r.routeHealthy(r.v4...)

	r.rebalance(1)
	r.must(equal("its redial", d.DialWith(holdOne)[0].Peer, r.v4[2]))
	r.rebalance(0)
}

func TestDistantBackendsServeOnlyWhenTheOthersFail(t *testing.T) {
	r := newRig(t)
	r.must(r.path.Apply([]model.Route{{VIP: service4, Kind: model.ServiceVIP, Node: r.v4, Distant: r.v4[1:]}}))
	r.wantSpread(r.node.Dial(service4, 6), r.v4[0])

	r.echoes[r.v4[0]].Close()

	r.must(equal("failed dials", len(r.node.Dial(service4, 6).Failed()), 1))
}

// A Go client dials once for each request that is waiting.
func TestAllOfAMovedProcessesFirstRedialsGoToOneServer(t *testing.T) {
	r := newRig(t)
	d := r.node.StartDialerAs("kubelet")
	r.routeHealthy(r.v4[:2]...)
	d.DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})
	r.routeHealthy(r.v4...)
	var cutting sync.WaitGroup
	defer cutting.Wait()

	cutting.Go(func() { _, _ = r.tryToRebalance() }) // the redials show what it did

	r.Eventually(soon, func() error {
		return equal("one has ended", d.Dials()[0].End == lab.EOF || d.Dials()[2].End == lab.EOF, true)
	})
	r.wantSpread(d.Dial(service4, 3), r.v4[2])
	r.Eventually(soon, func() error { return equal("backends that it reaches later", len(d.Dial(service4, 3).ByPeer()), 3) })
}
