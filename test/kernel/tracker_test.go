package kernel_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/prometheus/procfs"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// sockets is the node as seen from outside, where its own namespace is one more. Like an
// agent's, it goes by the index.
func (r *rig) sockets() sockets.Node {
	r.t.Helper()
	node := r.untracked()
	node.Tracker = new(sockets.Tracker)
	_, err := node.Sweep(nil, nil)
	r.must(err)
	return node
}

func (r *rig) untracked() sockets.Node {
	return sockets.Node{Maps: r.pins.Maps(), Cgroup: r.node.Cgroup}
}

func (r *rig) watched() []netip.AddrPort {
	return slices.Concat(r.v4, r.v6, []netip.AddrPort{service4, service6, loopback4})
}

// swept is the node as its agent would see it, and must be used within the node's Do.
func (r *rig) swept() (node sockets.Node) {
	r.t.Helper()
	node = r.untracked()
	node.Tracker = new(sockets.Tracker)
	var err error
	r.node.Do(func() { _, err = node.Sweep(r.watched(), usualRoutes(r.v4, r.v6)) })
	r.must(err)
	return node
}

// wantUnprotected takes a line for each process.
func (r *rig) wantUnprotected(node sockets.Node, want ...string) {
	r.t.Helper()
	r.Eventually(soon, func() (err error) {
		var got []string
		r.node.Do(func() {
			var census sockets.Census
			census, err = node.Census(slices.Concat(r.v4, r.v6), r.watched())
			for _, c := range census.Unprotected() {
				got = append(got, fmt.Sprintf("%s in a pod %v: %q %d", c.Command, c.InPod, c.LeftAlone, c.Sockets))
			}
		})
		if err != nil {
			return err
		}
		return equal("unprotected", fmt.Sprint(slices.Sorted(slices.Values(got))), fmt.Sprint(want))
	})
}

// On a slow node, the sweep for an address that is new may be a long time coming.
func TestAClientOfANewAddressIsListedBeforeTheNextSweep(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], nil)
	node := r.sockets()
	r.node.StartDialer().DialWith(lab.DialOptions{To: r.v4[0], Hold: true})
	r.wantUnprotected(node, `dialer in a pod false: "" 1`)
}

func TestTheCostFollowsTheAPIServersSockets(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], nil)
	node, client := r.swept(), r.node.NewPod("client").StartDialer()
	client.DialWith(lab.DialOptions{To: service4, Count: 2, Hold: true})
	const others = 200
	elsewhere := r.listen(r.server.AddrPort(lab.IPv4, 80))
	r.node.NewPod("busy").StartDialer().DialWith(lab.DialOptions{To: elsewhere, Count: others, Hold: true, NoPeer: true})

	// A listing has more than this for each socket.
	const bytesEach = 72
	read := func(job func()) uint64 {
		self, err := procfs.Self()
		r.must(err)
		before, err := self.IO()
		r.must(err)
		job()
		after, err := self.IO()
		r.must(err)
		return after.RChar - before.RChar
	}
	count := func(node sockets.Node) func() {
		return func() {
			census, err := node.Census(nil, nil)
			r.must(err)
			r.must(equal("sockets", census.Counts.To(r.v4[0]), 2))
		}
	}
	r.must(equal("an untracked count lists the others", read(count(r.untracked())) > others*bytesEach, true))
	r.must(equal("a tracked one does", read(count(node)) > others*bytesEach, false))
	r.must(equal("an eviction does", read(func() {
		_, err := node.Reset(sockets.To(r.v4[0]))
		r.must(err)
	}) > others*bytesEach, false))
	r.wantEnds(client, r.v4[0], lab.EOF)
	r.Eventually(soon, func() error {
		entries, err := r.pins.Maps().Index()
		r.must(err)
		return equal("entries", len(entries), 0)
	})
}

func TestNoSocketEscapesTheIndex(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], nil)
	index, err := ebpf.LoadPinnedMap(r.node.BPFFS+"/v2/maps/apivip_index", nil)
	r.must(err)
	defer index.Close()
	pod := r.node.NewPod("pod")
	cut := func(what string, node sockets.Node, dialer *lab.Dialer) {
		t.Helper()
		cuts, err := node.Reset(sockets.To(r.v4[0]))
		r.must(err)
		r.must(equal("cuts of "+what, len(cuts), 1))
		r.wantEnds(dialer, r.v4[0], lab.EOF)
	}
	hold := func() *lab.Dialer {
		dialer := pod.StartDialer()
		dialer.DialWith(lab.DialOptions{To: service4, Hold: true})
		return dialer
	}

	released := hold()
	entries, err := r.pins.Maps().Index()
	r.must(err)
	stale, err := index.LookupBytes(entries[0].Cookie)
	r.must(err)
	r.must(r.pins.Maps().Unindex(entries[0].Cookie))
	cut("one that an older release steered", r.sockets(), released)

	r.must(index.Put(entries[0].Cookie, stale))
	node := r.sockets()
	_, left := r.pins.Maps().Indexed(entries[0].Cookie)
	r.must(equal("an entry that outlived its socket is left", left, false))

	for junk := range uint64(index.MaxEntries()) {
		r.must(index.Put(1<<60+junk, make([]byte, len(stale))))
	}
	cut("one that found no room", node, hold())
}

func TestUnsteeredClientsAreListedWithTheReason(t *testing.T) {
	r := newRig(t)
	r.node.Translate(service4, r.v4[0])
	before := r.node.StartDialer()
	before.DialWith(lab.DialOptions{To: r.v4[1], Hold: true})
	node := r.swept()
	walled := r.node.NewPod("walled")
	walled.Run("nft", "add table ip own; add chain ip own out { type filter hook output priority 0; }")
	walled.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 2, Hold: true})
	after := r.node.NewPod("plain").StartDialer()
	after.DialWith(lab.DialOptions{To: service4, Hold: true})
	after.DialWith(lab.DialOptions{To: r.v6[0], Hold: true})

	own := r.node.NewPod("own")
	own.StartEcho(loopback4)
	own.StartDialer().DialWith(lab.DialOptions{To: loopback4, Hold: true})

	want := []string{`dialer in a pod false: "" 1`, `dialer in a pod true: "not_vip" 1`, `dialer in a pod true: "own_netfilter" 2`}
	r.wantUnprotected(node, want...)
	r.wantUnprotected(r.untracked(), want...)
	before.Close()
	after.Close()
	r.wantUnprotected(node, want[2])
}

func TestEarlyConnectionsLeaveTheirServer(t *testing.T) {
	for name, options := range map[string]lab.DialOptions{
		"idle IPv4":   {To: service4, Hold: true},
		"idle IPv6":   {To: service6, Hold: true},
		"busy mapped": {To: lab.Mapped(service4), Stream: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newBareRig(t)
			vip, backends := service4, r.v4
			if options.To == service6 {
				vip, backends = service6, r.v6
			}
			pod, walled := r.node.NewPod("pod"), r.node.NewPod("walled")
			walled.Run("nft", "add table inet own; add chain inet own out { type filter hook output priority 0; }")
			dial := func(on *lab.Host) *lab.Dialer {
				dialer := on.StartDialer()
				r.wantOutcome(dialer.DialWith(options), lab.OK)
				return dialer
			}
			undo := r.node.Translate(vip, backends[1])
			elsewhere := dial(&pod.Host)
			undo()
			r.node.Translate(vip, backends[0])
			onNode, inPod, leftAlone := dial(&r.node.Host), dial(&pod.Host), dial(&walled.Host)

			r.install()
			node := r.swept()
			r.wantUnprotected(node, `dialer in a pod true: "own_netfilter" 1`)
			r.node.Do(func() {
				cuts, err := node.Reset(sockets.To(backends[0]))
				if err != nil || len(cuts) != 2 || cuts[0].Method != sockets.ByReset || cuts[1].Method != sockets.ByReset {
					t.Errorf("got %v and %v, want two resets", cuts, err)
				}
			})

			r.wantEnds(onNode, vip, lab.EOF)
			r.wantEnds(inPod, vip, lab.EOF)
			r.Eventually(soon, func() error { return equal("sockets at the server", r.echoes[backends[0]].Open(), 1) })
			r.must(equal("the one on another server", elsewhere.Dials()[0].End, lab.Pending))
			r.must(equal("the one with a firewall", leftAlone.Dials()[0].End, lab.Pending))
		})
	}
}

func TestOnlyTheDaemonsAreMovedOrSteeredAtASharedAddress(t *testing.T) {
	r := newBareRig(t)
	gateway := r.listen(r.server.AddrPort(lab.IPv4, 443))
	kubelet, proxy, stranger := r.node.StartDialerAs("kubelet"), r.node.StartDialerAs("kube-proxy"), r.node.StartDialerAs("kubelet2")
	for _, dialer := range []*lab.Dialer{kubelet, proxy, stranger} {
		dialer.DialWith(lab.DialOptions{To: gateway, Hold: true})
	}
	r.install()
	routes := []model.Route{{VIP: gateway, Kind: model.AdoptedVIP, Node: r.v4, Terms: model.Terms{DaemonsOnly: true}}}
	r.must(r.path.Apply(routes))
	node := r.untracked()
	node.Tracker = new(sockets.Tracker)

	var err error
	r.node.Do(func() { _, err = node.Sweep([]netip.AddrPort{gateway}, routes) })
	r.must(err)
	moves, err := node.Move(t.Context(), sockets.EarlyTo(gateway, []string{"kubelet", "kubelet2"}), whenIdle())

	r.must(errors.Join(err, equal("cuts", len(moves.Cuts), 1), equal("finished", moves.Finished, true)))
	r.wantEnds(kubelet, gateway, lab.EOF)
	r.Eventually(soon, func() error { return equal("sockets at the gateway", r.echoes[gateway].Open(), 2) })
	r.must(r.path.Renew())
	r.wantSpread(kubelet.Dial(gateway, 3), r.v4...)
	r.wantSpread(proxy.Dial(gateway, 3), r.v4...)
	r.wantSpread(r.node.StartDialerAs("k3s-agent").Dial(gateway, 3), r.v4...)
	r.wantSpread(stranger.Dial(gateway, 3), gateway)
}

func TestAnUnkeptListGivesWayToABalancerOnLoopback(t *testing.T) {
	r := newRig(t)
	local := netip.MustParseAddrPort("127.0.0.1:6443")
	r.must(r.path.Apply([]model.Route{{VIP: local, Kind: model.AdoptedVIP, Node: r.v4, Terms: model.Terms{Works: true, Shadows: true}}}))
	r.must(r.path.Lapse())
	r.wantSpread(r.node.Dial(local, 3), r.v4...)
	r.node.StartEcho(local)
	r.wantSpread(r.node.Dial(local, 3), local)
	r.must(r.path.Renew())
	r.wantSpread(r.node.Dial(local, 3), r.v4...)
}
