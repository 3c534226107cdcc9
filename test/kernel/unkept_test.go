package kernel_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

// abandon is the end of the last agent's lease.
func (r *rig) abandon(terms model.Terms) {
	r.t.Helper()
	r.routeWith(terms)
	r.must(r.path.Lapse())
}

func TestAnUnkeptListGivesWayToAnAddressThatWorks(t *testing.T) {
	r := newRig(t)
	r.node.Translate(service4, r.v4[2])
	r.node.Translate(service6, r.v6[2])
	hosts := []*lab.Host{&r.node.Host, &r.node.NewPod("pod").Host}
	r.abandon(model.Terms{Works: true})

	for _, host := range hosts {
		r.wantSpread(host.Dial(service4, 3), service4)
		r.wantSpread(host.Dial(service6, 3), service6)
	}
	r.must(equal("orphaned", r.counts().Outcomes[maps.Orphaned], 12))
	r.wantSpread(r.node.Dial(loopback4, 3), r.v4...)

	r.must(r.path.Renew())
	for _, host := range hosts {
		r.wantSpread(host.Dial(service4, 3), r.v4...)
	}
}

func TestAnAddressThatDidNotWorkStaysSteered(t *testing.T) {
	r := newRig(t)
	pod := r.node.NewPod("pod")
	r.abandon(model.Terms{})
	r.wantSpread(pod.Dial(service4, 3), r.v4...)
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)

	t.Log("also when every backend has just failed")
	for _, backend := range r.v4 {
		r.echoes[backend].Close()
	}
	r.wantOutcome(r.node.Dial(service4, 10), lab.Refused)
	r.wantOutcome(pod.Dial(service4, 10), lab.Refused)
	r.must(equal("orphaned", r.counts().Outcomes[maps.Orphaned], 0))
}

// The node was off while the balancer behind an extra VIP was retired.
func TestKubeletIsSteeredOnceItsAddressIsSeenToFail(t *testing.T) {
	r := newRig(t)
	r.node.Translate(service4, r.server.AddrPort(lab.IPv4, 1)) // where nothing listens
	r.abandon(model.Terms{Works: true})
	r.wantOutcome(r.node.Dial(service4, 3), lab.Refused) // kube-proxy may just be starting, in another cluster

	r.abandon(model.Terms{Works: true, Needed: true})
	r.wantOutcome(r.node.NewPod("pod").Dial(service4, 3), lab.Refused) // a policy may be the cause
	r.wantOutcome(r.node.Dial(service4, 1), lab.Refused)
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)
}

func TestADialThatPassesThroughIsCountedOnce(t *testing.T) {
	r := newBareRig(t)
	r.placement = loader.Auto
	r.install()
	r.node.StartEcho(loopback4)
	r.node.Translate(service4, r.v4[2])
	r.abandon(model.Terms{Works: true, Shadows: true})

	r.wantSpread(r.node.Dial(loopback4, 3), loopback4)
	r.wantSpread(r.node.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 20, Concurrent: true}), service4)
	r.must(equal("orphaned", r.counts().Outcomes[maps.Orphaned], 23))
}

func TestOnePodsFailureSparesTheOthers(t *testing.T) {
	r := newRig(t)
	pod := r.node.NewPod("pod")
	r.echoes[r.v4[2]].Close()

	var dials lab.Dials
	for range 30 {
		dials = append(dials, pod.Dial(service4, 1)...)
	}
	r.must(equal("over one failed", len(dials.Failed()) > 1, false))
}

func TestAListenerOnLoopbackComesFirst(t *testing.T) {
	r := newRig(t)
	for vip, backends := range map[netip.AddrPort][]netip.AddrPort{loopback4: r.v4, loopback6: r.v6} {
		r.routeWith(model.Terms{})
		listener := r.node.StartEcho(vip)
		r.wantSpread(r.node.Dial(vip, 3), vip)

		r.routeWith(model.Terms{Shadows: true})
		r.wantSpread(r.node.Dial(vip, 3), backends...)

		r.routeWith(model.Terms{})
		listener.Close()
		r.wantSpread(r.node.Dial(vip, 3), backends...)
	}
	r.must(equal("left alone", r.counts().Outcomes[maps.Listener], 6))
}

func TestAPodThatMayDialNothingDoesNotSpoilItForOthers(t *testing.T) {
	r := newRig(t)
	r.node.Translate(service4, r.v4[2])
	denied, other := r.node.NewPod("denied"), r.node.NewPod("other").StartDialer()
	r.denyAll(denied)
	r.abandon(model.Terms{Works: true, Healthy: true})

	dialer := denied.StartDialer()
	r.Consistently(time.Second, func() error { return equal("failed dials", len(dialer.Dial(service4, 1).Failed()), 1) })
	r.wantSpread(other.Dial(service4, 3), service4)
}
