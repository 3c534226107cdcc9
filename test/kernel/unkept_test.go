package kernel_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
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

func TestAnUnkeptListGoesOnWhereNothingElseAnswers(t *testing.T) {
	r := newRig(t)
	pod := r.node.NewPod("pod")
	r.abandon(model.Terms{})
	r.wantSpread(pod.Dial(service4, 3), r.v4...)
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)

	t.Log("if the agent last saw the address work, that costs one dial")
	r.abandon(model.Terms{Works: true})
	r.must(equal("the pod's failed dials", len(pod.Dial(service4, 20).Failed()), 1))
	r.must(equal("the node's", len(r.node.Dial(service4, 20).Failed()), 1))
}

func TestKubeletLeavesAnUnkeptListOnlyWhenItFails(t *testing.T) {
	r := newRig(t)
	r.node.Translate(service4, r.v4[2])
	r.abandon(model.Terms{Works: true, Needed: true})
	r.wantSpread(r.node.Dial(service4, 3), r.v4...)

	r.echoes[r.v4[0]].Close()
	r.must(equal("failed dials", len(r.node.Dial(service4, 3).Failed()), 1))
	r.wantSpread(r.node.Dial(service4, 3), service4)
}

func TestAnUnkeptListThatIsAllDeadGivesWay(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:2], nil)
	r.must(r.path.Lapse())
	r.node.Translate(service4, r.v4[2]) // which no agent has seen
	r.echoes[r.v4[0]].Close()
	r.echoes[r.v4[1]].Close()

	r.must(equal("failed dials", len(r.node.Dial(service4, 10).Failed()), 2))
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

func TestKubeletReachesALocalBalancerOnceAnUnkeptListFails(t *testing.T) {
	r := newRig(t)
	r.abandon(model.Terms{Needed: true, Shadows: true})
	r.node.StartEcho(loopback4)
	r.wantSpread(r.node.Dial(loopback4, 3), r.v4...)

	r.echoes[r.v4[0]].Close()
	r.must(equal("failed dials", len(r.node.Dial(loopback4, 3).Failed()), 1))
	r.wantSpread(r.node.Dial(loopback4, 3), loopback4)
}

func TestAnAddressThatWorksAgainIsUsedAtOnceIfTheListIsDead(t *testing.T) {
	r := newRig(t)
	r.abandon(model.Terms{Works: true})
	for _, backend := range r.v4 {
		r.echoes[backend].Close()
	}
	dialer := r.node.StartDialer()
	r.Consistently(time.Second, func() error { return equal("failed dials", len(dialer.Dial(service4, 1).Failed()), 1) })

	r.node.Translate(service4, r.listen(r.server.AddrPort(lab.IPv4, 6004)))
	r.wantSpread(dialer.Dial(service4, 3), service4)
}

func TestAPodThatMayDialNothingDoesNotSpoilItForOthers(t *testing.T) {
	r := newRig(t)
	r.node.Translate(service4, r.v4[2])
	denied, other := r.node.NewPod("denied"), r.node.NewPod("other").StartDialer()
	r.node.Run("nft", fmt.Sprintf("add table ip deny; add chain ip deny pods { type filter hook forward priority 0; }; "+
		"add rule ip deny pods ip saddr %s meta l4proto tcp reject with tcp reset", denied.Addr(lab.IPv4)))
	r.abandon(model.Terms{Works: true, Healthy: true})

	dialer := denied.StartDialer()
	r.Consistently(time.Second, func() error { return equal("failed dials", len(dialer.Dial(service4, 1).Failed()), 1) })
	r.wantSpread(other.Dial(service4, 3), service4)
}
