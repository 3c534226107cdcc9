// Package kernel_test tests the loaded programs, with real sockets and no agent.
package kernel_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

// soon is the deadline for what should take milliseconds.
const soon = 20 * time.Second

var (
	service4  = lab.ServiceAddress(lab.IPv4)
	service6  = lab.ServiceAddress(lab.IPv6)
	loopback4 = netip.MustParseAddrPort("127.0.0.1:7445")
	loopback6 = netip.MustParseAddrPort("[::1]:7445")
)

// rig is a node with the programs attached, and a machine with three echo
// servers in each family behind the four usual VIPs.
type rig struct {
	*lab.Lab
	t            *testing.T
	node, server *lab.Machine
	echoes       map[netip.AddrPort]*lab.Echo
	v4, v6       []netip.AddrPort

	placement loader.Placement
	pins      *loader.Pins
	path      *routes.Table
}

// newBareRig has nothing loaded yet.
func newBareRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{Lab: lab.New(t), t: t, placement: loader.OnRoot, echoes: map[netip.AddrPort]*lab.Echo{}}
	r.node, r.server = r.NewMachine("node"), r.NewMachine("server")
	for port := uint16(6001); port <= 6003; port++ {
		r.v4 = append(r.v4, r.listen(r.server.AddrPort(lab.IPv4, port)))
		r.v6 = append(r.v6, r.listen(r.server.AddrPort(lab.IPv6, port)))
	}
	t.Cleanup(r.close)
	return r
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := newBareRig(t)
	r.install()
	return r
}

func (r *rig) listen(address netip.AddrPort) netip.AddrPort {
	r.echoes[address] = r.server.StartEcho(address)
	return address
}

func (r *rig) install() {
	r.t.Helper()
	r.open()
	r.attach()
	r.route(r.v4, r.v6)
}

func (r *rig) attach() {
	r.t.Helper()
	r.must(r.attachTo(r.node.Cgroup))
}

func (r *rig) attachTo(cgroup string) error {
	_, err := r.pins.Attach(cgroup, r.placement)
	return err
}

func (r *rig) open() {
	r.t.Helper()
	var err error
	r.pins, err = loader.Open(r.node.BPFFS)
	r.must(err)
	r.node.Do(func() { r.path, err = routes.New(r.pins.Maps()) })
	r.must(err)
}

func (r *rig) close() {
	if r.pins != nil {
		r.must(r.pins.Close())
		r.pins = nil
	}
}

func usualRoutes(v4, v6 []netip.AddrPort) []model.Route {
	return []model.Route{
		{VIP: service4, Kind: model.ServiceVIP, Node: v4, Pods: v4},
		{VIP: service6, Kind: model.ServiceVIP, Node: v6, Pods: v6},
		{VIP: loopback4, Kind: model.LoopbackVIP, Node: v4},
		{VIP: loopback6, Kind: model.LoopbackVIP, Node: v6},
	}
}

func (r *rig) route(v4, v6 []netip.AddrPort) {
	r.t.Helper()
	r.must(r.path.Apply(usualRoutes(v4, v6)))
}

// routeWith gives the usual routes these terms.
func (r *rig) routeWith(terms model.Terms) {
	r.t.Helper()
	all := usualRoutes(r.v4, r.v6)
	for i := range all {
		all[i].Terms = terms
	}
	r.must(r.path.Apply(all))
}

func (r *rig) counts() maps.SocketCounters {
	r.t.Helper()
	counts, err := r.pins.Maps().SocketCounters()
	r.must(err)
	return counts
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// wantSpread fails unless every dial connected, and as many to each backend.
func (r *rig) wantSpread(dials lab.Dials, backends ...netip.AddrPort) {
	r.t.Helper()
	want := map[netip.AddrPort]int{}
	for _, backend := range backends {
		want[backend] = len(dials) / len(backends)
	}
	if diff := cmp.Diff(want, dials.ByPeer()); diff != "" || len(dials.Failed()) > 0 {
		r.t.Fatalf("dials by backend (-want +got):\n%s\nfailed: %+v", diff, dials.Failed())
	}
}

func (r *rig) wantOutcome(dials lab.Dials, want lab.Outcome) {
	r.t.Helper()
	for _, dial := range dials {
		if dial.Outcome != want {
			r.t.Fatalf("a dial ended as %q at %s, want %q", dial.Outcome, dial.Peer, want)
		}
	}
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}
