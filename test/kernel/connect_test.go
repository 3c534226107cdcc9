package kernel_test

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

func TestEveryFamilyRotatesAndSeesTheVIP(t *testing.T) {
	r := newRig(t)
	for vip, backends := range map[netip.AddrPort][]netip.AddrPort{
		service4: r.v4, loopback4: r.v4, lab.Mapped(service4): r.v4, lab.Mapped(loopback4): r.v4,
		service6: r.v6, loopback6: r.v6,
	} {
		dials := r.node.Dial(vip, 30)
		r.wantSpread(dials, backends...)
		r.wantSpread(dials[7:10], backends...)
		r.must(equal("getpeername", dials[0].PeerName, vip))
	}
	r.must(equal("steered", r.counts().Outcomes[maps.Steered], 180))
	r.must(equal("established", r.counts().Endings[maps.Established], 180))
}

func TestConcurrentDialsRotateToo(t *testing.T) {
	r := newRig(t)
	r.wantSpread(r.node.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 120, Concurrent: true, Timeout: soon}), r.v4...)
}

func TestProcessesStartAnywhere(t *testing.T) {
	r := newRig(t)
	var first lab.Dials
	for range 60 {
		first = append(first, r.node.Dial(service4, 1)...)
	}
	// Each expects 20, and gets under 3 once in a hundred million runs.
	for _, backend := range r.v4 {
		if n := first.ByPeer()[backend]; n < 3 {
			t.Errorf("%d of 60 processes began at %s", n, backend)
		}
	}
}

func TestRotationSurvivesAChangeOfSet(t *testing.T) {
	r := newRig(t)
	dialer := r.node.StartDialer()
	for gone := range r.v4 {
		last := dialer.Dial(service4, 1)[0].Peer
		rest := slices.Delete(slices.Clone(r.v4), gone, gone+1)
		r.route(rest, r.v6)
		dials := dialer.Dial(service4, 2)
		r.wantSpread(dials, rest...)
		if dials[0].Peer == last {
			t.Fatalf("a redial went to %s again", last)
		}
		r.route(r.v4, r.v6)
	}
}

func TestALostBackendsProcessesSpreadOverTheRest(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], nil)
	var dialers []*lab.Dialer
	for range 30 {
		dialers = append(dialers, r.node.StartDialer())
		dialers[len(dialers)-1].Dial(service4, 1)
	}

	r.route(r.v4[1:], nil)

	var redials lab.Dials
	for _, dialer := range dialers {
		redials = append(redials, dialer.Dial(service4, 1)...)
	}
	r.must(equal("backends reached", len(redials.ByPeer()), 2))
}

func TestSetsChangeAtomically(t *testing.T) {
	r := newRig(t)
	// Any mixture of the two has a slot with no address, or one where nothing listens.
	one := &maps.VIP{Address: service4, Slots: maps.Slots{0: r.v4[0]}, Node: 1}
	other := &maps.VIP{Address: service4, Slots: maps.Slots{63: r.v4[1]}, Node: 1 << 63}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	flipped := make(chan error)
	r.must(r.pins.Maps().SetVIP(one))
	go func() {
		var err error
		for i := 0; ctx.Err() == nil && err == nil; i++ {
			err = r.pins.Maps().SetVIP([]*maps.VIP{one, other}[i%2])
		}
		flipped <- err
	}()

	dials := r.node.Dial(service4, 1500)
	stop()
	r.must(<-flipped)
	r.wantOutcome(dials, lab.OK)
	r.must(equal("backends reached", len(dials.ByPeer()), 2))
}

func TestLimits(t *testing.T) {
	r := newRig(t)
	var backends []netip.AddrPort
	for i := range uint16(maps.MaxBackends + 1) {
		backends = append(backends, r.listen(r.server.AddrPort(lab.IPv4, 7000+i)))
	}
	var many []model.Route
	for i := range uint16(maps.MaxVIPs + 1) {
		many = append(many, model.Route{VIP: netip.AddrPortFrom(service4.Addr(), 1000+i), Node: backends[:maps.MaxBackends]})
	}
	full := many[:maps.MaxVIPs]
	r.must(r.path.Apply(full))

	for want, err := range map[string]error{
		"17 VIPs are more than the limit of 16":     r.path.Apply(many),
		"65 backends are more than the limit of 64": r.path.Apply(usualRoutes(backends, nil)),
		"16 VIPs already":                           r.pins.Maps().SetVIP(&maps.VIP{Address: loopback4}),
		"an IPv4 socket cannot reach":               r.pins.Maps().SetVIP(&maps.VIP{Address: full[0].VIP, Slots: maps.Slots{r.v6[0]}, Node: 1}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, route := range []model.Route{full[0], full[maps.MaxVIPs-1]} {
		r.wantSpread(r.node.Dial(route.VIP, 2*maps.MaxBackends), route.Node...)
	}
}

func TestWhatIsLeftAlone(t *testing.T) {
	r := newRig(t)
	direct := r.node.Dial(r.v4[0], 3)
	r.wantSpread(direct, r.v4[0])
	r.must(equal("getpeername", direct[0].PeerName, r.v4[0]))
	r.must(equal("not for a VIP", r.counts().Outcomes[maps.NotVIP], 3))

	r.node.StartEcho(loopback4)
	udp := r.node.StartDialer().DialWith(lab.DialOptions{To: loopback4, UDP: true})
	r.wantOutcome(udp, lab.OK)

	r.route(nil, nil)
	r.wantSpread(r.node.Dial(loopback4, 2), loopback4)
	r.must(equal("with no backend", r.counts().Outcomes[maps.NoBackend], 2))
	r.must(equal("steered", r.counts().Outcomes[maps.Steered], 0))
}

func TestPods(t *testing.T) {
	r := newRig(t)
	pod := r.node.NewPod("pod")
	r.wantSpread(pod.Dial(service4, 6), r.v4...)
	r.wantSpread(pod.Dial(service6, 6), r.v6...)

	pod.StartEcho(loopback4)
	r.wantSpread(pod.Dial(loopback4, 2), loopback4)
	r.must(equal("out of scope", r.counts().Outcomes[maps.OutOfScope], 2))

	r.must(r.path.Apply([]model.Route{{VIP: service4, Node: r.v4, Pods: r.v4[:2]}}))
	r.wantSpread(pod.Dial(service4, 6), r.v4[:2]...)
	r.wantSpread(r.node.Dial(service4, 6), r.v4...)
}

func TestConnectionsAreCountedInEveryNamespace(t *testing.T) {
	r := newRig(t)
	r.node.StartDialer().DialWith(lab.DialOptions{To: loopback4, Count: 3, Hold: true})
	r.node.StartDialer().DialWith(lab.DialOptions{To: r.v4[0], Count: 5, Hold: true}) // not through a VIP
	dialer := r.node.NewPod("pod").StartDialer()
	dialer.DialWith(lab.DialOptions{To: lab.Mapped(service4), Count: 3, Hold: true})
	dialer.DialWith(lab.DialOptions{To: service6, Count: 3, Hold: true})

	census, err := r.sockets().Census(nil, nil)
	r.must(err)
	for i := range r.v4 {
		r.must(equal("IPv4 sockets", census.Counts.To(r.v4[i]), 2))
		r.must(equal("IPv6 sockets", census.Counts.To(r.v6[i]), 1))
	}
}
