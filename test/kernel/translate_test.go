package kernel_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/packets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// What the programs return.
const (
	tcNext     = 1<<32 - 1
	tcDrop     = 2
	tcRedirect = 7
	xdpPass    = 2
)

var (
	guest4 = netip.MustParseAddr("198.51.100.77")
	guest6 = netip.MustParseAddr("2001:db8:1::77")
)

// bench runs the guests' programs on frames, through BPF_PROG_TEST_RUN. They are
// attached to nothing.
type bench struct {
	*rig
	packets     *loader.Packets
	rx, tx, xdp *ebpf.Program
	port        uint16
}

// newBench gives each VIP one backend.
func newBench(t *testing.T) *bench {
	t.Helper()
	b := &bench{rig: newBareRig(t), port: 1024}
	b.open()
	b.route(b.v4[:1], b.v6[:1])
	var err error
	b.packets, err = b.pins.OpenPackets()
	b.must(err)
	t.Cleanup(func() { b.must(b.packets.Close()) })
	for name, program := range map[string]**ebpf.Program{"apivip_guest_rx": &b.rx, "apivip_guest_tx": &b.tx, "apivip_xdp": &b.xdp} {
		*program, err = b.packets.Program(name)
		b.must(err)
	}
	return b
}

func (b *bench) run(program *ebpf.Program, frame []byte) (uint32, []byte) {
	b.t.Helper()
	options := ebpf.RunOptions{Data: frame, DataOut: make([]byte, len(frame)+256)}
	action, err := program.Run(&options)
	b.must(err)
	return action, options.DataOut
}

// want fails unless the program hands on just that.
func (b *bench) want(program *ebpf.Program, in, want []byte) {
	b.t.Helper()
	action, got := b.run(program, in)
	if action != map[bool]uint32{false: tcNext, true: xdpPass}[program == b.xdp] || !bytes.Equal(got, want) {
		b.t.Fatalf("%s returned %d\n  in %x\n got %x\nwant %x", program, int32(action), in, got, want)
	}
}

func (b *bench) wantUntouched(frame []byte) {
	b.t.Helper()
	for _, program := range []*ebpf.Program{b.rx, b.tx, b.xdp} {
		b.want(program, frame, frame)
	}
}

// pass takes a segment as the guest sees it, and checks its translation under TC.
func (b *bench) pass(s segment) segment {
	b.t.Helper()
	if behind := s.at(b.backendOf(s)); s.toGuest {
		b.want(b.tx, behind.frame(), s.frame())
	} else {
		b.want(b.rx, s.frame(), behind.frame())
	}
	return s
}

func (b *bench) backendOf(s segment) netip.AddrPort {
	if s.from.Addr().Is4() {
		return b.v4[0]
	}
	return b.v6[0]
}

// syn is from a port that has not been used.
func (b *bench) syn(vip netip.AddrPort) segment {
	b.port++
	client := guest6
	if vip.Addr().Is4() {
		client = guest4
	}
	return segment{from: netip.AddrPortFrom(client, b.port), to: vip, seq: 1<<32 - 3, flags: syn} // its numbers will wrap
}

// shakeHands returns the guest's ACK.
func (b *bench) shakeHands(first segment) segment {
	b.t.Helper()
	second := b.pass(first).answer(syn | ack)
	second.seq = 5000
	return b.pass(b.pass(second).answer(ack))
}

func (b *bench) flows() []maps.Flow {
	b.t.Helper()
	flows, err := b.packets.Flows().All()
	b.must(err)
	return flows
}

func (b *bench) flowOf(s segment) maps.Flow {
	b.t.Helper()
	flows := b.flows()
	if i := slices.IndexFunc(flows, func(f maps.Flow) bool { return f.Client == s.from && f.Dialled == s.to }); i >= 0 {
		return flows[i]
	}
	return maps.Flow{}
}

func (b *bench) syns(outcome maps.Outcome) uint64 {
	b.t.Helper()
	counters, err := b.packets.Flows().Counters()
	b.must(err)
	return counters.GuestSYNs[outcome]
}

// The steps share the programs, as a guest's verifier takes its time.
func TestFrames(t *testing.T) {
	b := newBench(t)
	for _, step := range []struct {
		name string
		run  func(*bench, netip.AddrPort)
	}{
		{"of every shape are translated", (*bench).shapes},
		{"that are fragments or cut short are left alone", (*bench).broken},
		{"for others are left alone", (*bench).others},
		{"with ICMP errors are translated", (*bench).icmpErrors},
		{"with offloaded checksums are translated by XDP", (*bench).offloads},
		{"of an evicted flow are answered", (*bench).evicted},
		{"that use a port again", (*bench).reuse},
		{"at random match the model", (*bench).random},
		{"end a flow, and only then is it collected", (*bench).endings},
	} {
		for family, vip := range map[string]netip.AddrPort{"IPv4": service4, "IPv6": service6} {
			t.Run(step.name+"/"+family, func(t *testing.T) {
				defer func(outer *testing.T) { b.t = outer }(b.t)
				b.t = t
				step.run(b, vip)
			})
		}
	}
}

func (b *bench) shapes(vip netip.AddrPort) {
	for _, e := range []envelope{{}, {vlans: []uint16{5}}, {vlans: []uint16{5, 6}}, {ipOptions: 1}, {ipOptions: 2}, {padding: 6}} {
		first := b.syn(vip)
		first.envelope, first.tcpOptions = e, 5
		data := b.shakeHands(first)
		data.envelope, data.payload, data.flags = e, []byte("odd"), psh|ack
		b.want(b.xdp, data.frame(), data.at(b.backendOf(data)).frame())
		b.pass(b.pass(data).answer(ack))

		flow, reply := b.flowOf(first), data.answer(ack)
		b.must(equal("the guest's next number", flow.FromClient.Next, reply.ack))
		b.must(equal("the framing", string(flow.Framing), string(reply.frame()[:12+4*len(e.vlans)])))
	}
}

func (b *bench) broken(vip netip.AddrPort) {
	data := b.shakeHands(b.syn(vip))
	data.payload, data.tcpOptions = []byte("some data"), 2
	for _, s := range []segment{b.syn(vip), data, data.answer(ack).at(b.backendOf(data))} {
		whole := s.frame()
		// Newer kernels refuse to run a frame that lacks even its IP header.
		for size := len(whole) - len(s.tcp()); size < len(whole); size++ {
			b.wantUntouched(whole[:size])
		}
		for _, s.fragment = range []uint16{1, 8, 9} {
			b.wantUntouched(s.frame())
		}
	}
}

func (b *bench) others(vip netip.AddrPort) {
	before := len(b.flows())
	unknown := b.syn(vip)
	b.wantUntouched(unknown.wrap(unknown.from.Addr(), vip.Addr(), unix.IPPROTO_UDP, unknown.tcp()))
	b.wantUntouched(unknown.at(netip.AddrPortFrom(vip.Addr(), vip.Port()+1)).frame())
	b.wantUntouched(unknown.at(b.backendOf(unknown)).frame())
	b.wantUntouched(slices.Concat(nodeMAC, guestMAC, []byte{8, 6}, make([]byte, 28))) // ARP
	unknown.flags = ack
	b.wantUntouched(unknown.frame())

	mapped := b.syn(service6)
	mapped.to = netip.AddrPortFrom(netip.AddrFrom16(service4.Addr().As16()), service4.Port())
	b.wantUntouched(mapped.frame())
	b.wantUntouched(b.syn(loopback4).frame()) // the node's alone
	b.must(equal("new flows", len(b.flows()), before))
}

func (b *bench) icmpErrors(vip netip.AddrPort) {
	out := b.shakeHands(b.syn(vip))
	in, backend := out.answer(ack), b.backendOf(out)
	router := out.from.Addr().Next()
	for _, out.ipOptions = range []int{0, 1} {
		e := envelope{toGuest: true, vlans: []uint16{9}}
		b.want(b.tx, out.at(backend).tooBig(e, router), out.tooBig(e, router))
		b.want(b.tx, out.at(backend).tooBig(e, backend.Addr()), out.tooBig(e, vip.Addr()))
	}
	b.want(b.rx, in.tooBig(envelope{}, router), in.at(backend).tooBig(envelope{}, router))
	b.wantUntouched(b.syn(vip).at(backend).tooBig(envelope{toGuest: true}, router))
}

func (b *bench) offloads(vip netip.AddrPort) {
	data := b.shakeHands(b.syn(vip))
	data.payload = []byte("some data")
	for _, offloaded := range []bool{true, false, true} {
		if data.offloaded = offloaded; offloaded {
			b.want(b.xdp, data.frame(), data.frame()) // the first may be chance, and is left to TC
		}
		b.want(b.xdp, data.frame(), data.at(b.backendOf(data)).frame())
	}
}

func (b *bench) evicted(vip netip.AddrPort) {
	first := b.syn(vip)
	first.vlans = []uint16{3}
	data := b.shakeHands(first)
	flow := b.flowOf(first)
	_, err := b.packets.Flows().Stop(&flow, 0)
	b.must(err)

	data.payload, data.tcpOptions = []byte("anyone there?"), 3
	b.want(b.xdp, data.frame(), data.frame())
	for program, s := range map[*ebpf.Program]segment{b.rx: data, b.tx: data.answer(ack).at(flow.Backend)} {
		reset := s.answer(rst)
		reset.ack = 0
		if action, got := b.run(program, s.frame()); action != tcRedirect || !bytes.Equal(got, reset.frame()) {
			b.t.Fatalf("%s returned %d\n got %x\nwant %x", program, action, got, reset.frame())
		}
	}
	b.pass(data.answer(rst)) // as ours must, where the VIP is the backend's own address

	first.seq += 1000
	b.shakeHands(first)
}

func (b *bench) reuse(vip netip.AddrPort) {
	first := b.syn(vip)
	backend, second := b.backendOf(first), netip.AddrPortFrom(vip.Addr(), 444)
	only := []netip.AddrPort{backend}
	b.must(b.path.Apply(append(usualRoutes(b.v4[:1], b.v6[:1]), model.Route{VIP: second, Kind: model.ExtraVIP, Node: only, Pods: only})))

	// Until it is answered, the flow does not take what may be another connection's.
	stray := b.pass(first).answer(ack).at(backend)
	b.wantUntouched(stray.frame())
	data := b.shakeHands(first)

	again := first.at(second)
	again.seq += 1000
	action, _ := b.run(b.rx, again.frame())
	b.must(equal("the action on a SYN that would take a live flow's replies", action, tcDrop))
	b.pass(data.answer(ack))

	// Once the flow has ended, a direct connection may have the port.
	b.pass(data.answer(rst))
	direct := again.at(backend)
	b.wantUntouched(direct.frame())
	b.wantUntouched(direct.answer(syn | ack).frame())
}

func (b *bench) random(vip netip.AddrPort) {
	source := rand.NewChaCha8([32]byte{6})
	random := rand.New(source)
	dress := func(s segment, payload int) segment {
		s.vlans = []uint16{uint16(random.IntN(4095)), 7}[:random.IntN(3)]
		s.ipOptions, s.tcpOptions, s.padding = random.IntN(3), random.IntN(11), random.IntN(3)
		if s.from.Addr().Is4() {
			s.ipOptions = random.IntN(11)
		}
		s.payload = make([]byte, random.IntN(payload+1))
		_, _ = source.Read(s.payload)
		return s
	}
	for range 100 {
		s := dress(b.syn(vip), 0)
		address := s.from.Addr().AsSlice()
		_, _ = source.Read(address[1:])
		client, _ := netip.AddrFromSlice(address)
		s.from, s.seq = netip.AddrPortFrom(client, uint16(1+random.IntN(65535))), random.Uint32()
		s = b.shakeHands(s)
		for range 10 {
			s = b.pass(dress(s.answer(ack), 1400))
			if !s.toGuest {
				b.want(b.xdp, s.frame(), s.at(b.backendOf(s)).frame())
			}
		}

		// Damage anywhere may change what is done, but never more than an endpoint and two checksums.
		damaged := s.frame()
		damaged[14+random.IntN(40)] ^= 1 << random.IntN(8)
		_, got := b.run(b.rx, damaged)
		changed := 0
		for i := range damaged {
			if got[i] != damaged[i] {
				changed++
			}
		}
		b.must(equal("few bytes have changed", changed <= len(address)+6, true))
	}
}

func (b *bench) endings(vip netip.AddrPort) {
	open := b.shakeHands(b.syn(vip))
	blind := open.answer(rst)
	blind.seq += 1 << 20
	b.pass(blind)

	halfClosed := b.shakeHands(b.syn(vip))
	halfClosed.flags = fin | ack
	b.pass(b.pass(halfClosed).answer(ack))

	closed := b.shakeHands(b.syn(vip))
	closed.flags = fin | ack
	b.pass(b.pass(b.pass(closed).answer(fin | ack)).answer(ack))

	reset := b.shakeHands(b.syn(vip))
	b.pass(reset.answer(rst))
	refused, unanswered := b.syn(vip), b.pass(b.syn(vip))
	b.pass(b.pass(refused).answer(rst | ack))

	path := b.collector()
	left := func() (kept []bool) {
		for _, s := range []segment{open, halfClosed, unanswered, closed, reset, refused} {
			kept = append(kept, b.flowOf(s).Phase != "")
		}
		return kept
	}
	for _, stage := range []struct {
		ahead time.Duration
		kept  int
	}{{0, 6}, {15 * time.Second, 3}, {1000 * time.Hour, 2}} {
		b.must(path.Collect(stage.ahead))
		if got := left(); slices.Contains(got[:stage.kept], false) || slices.Contains(got[stage.kept:], true) {
			b.t.Fatalf("after %v these are kept: %v; want the first %d", stage.ahead, got, stage.kept)
		}
	}
	b.pass(open.answer(ack))
}

func (b *bench) collector() *packets.Path {
	path := &packets.Path{Pins: b.pins}
	b.t.Cleanup(func() { b.must(path.Close()) })
	return path
}

func TestAGuestsSYNs(t *testing.T) {
	b := newBench(t)
	backendFor := func(s segment) netip.AddrPort {
		b.run(b.rx, s.frame())
		return b.flowOf(s).Backend
	}

	t.Log("take turns among the pods' backends of their own family")
	b.must(b.path.Apply([]model.Route{{VIP: service6, Kind: model.ServiceVIP, Node: b.v6, Pods: slices.Concat(b.v4, b.v6[1:])}}))
	reached := map[netip.AddrPort]int{}
	for range 6 {
		reached[backendFor(b.syn(service6))]++
	}
	b.must(equal("SYNs to each", [2]int{reached[b.v6[1]], reached[b.v6[2]]}, [2]int{3, 3}))

	t.Log("go elsewhere when they are sent again")
	first := b.syn(service6)
	b.must(equal("the same backend twice", backendFor(first) == backendFor(first), false)) //nolint:staticcheck // each call sends it

	t.Log("pass through after the last agent if the address works without it, while flows go on")
	b.route(b.v4[:1], b.v6[:1])
	live := b.shakeHands(b.syn(service4))
	b.must(b.path.Lapse())
	b.shakeHands(b.syn(service4))
	b.abandon(model.Terms{Works: true})
	b.wantUntouched(b.syn(service4).frame())
	b.must(equal("orphaned", b.syns(maps.Orphaned), 1))
	b.pass(live)
	b.route(b.v4[:1], b.v6[:1])

	t.Log("pass through when the table is full, which pushes no flow out")
	empty := b.fillTable()
	b.wantUntouched(b.syn(service4).frame())
	b.must(equal("counted as table_full", b.syns(maps.TableFull), 1))
	b.pass(b.pass(live).answer(ack))

	empty()
	b.shakeHands(b.syn(service4))
}

// fillTable takes every free place in the table of flows, until empty is called.
func (r *rig) fillTable() (empty func()) {
	r.t.Helper()
	table, err := ebpf.LoadPinnedMap(filepath.Join(r.node.BPFFS, "v2/maps/apivip_flows"), nil)
	r.must(err)
	r.t.Cleanup(func() { table.Close() })
	type (
		key   [12]uint32
		value [16]uint64
	)
	keys := make([]key, table.MaxEntries())
	for i := range keys {
		keys[i][0] = uint32(i)
	}
	added, err := table.BatchUpdate(keys, make([]value, len(keys)), nil)
	if err != nil && !errors.Is(err, unix.E2BIG) {
		r.t.Fatal(err)
	}
	return func() {
		_, err := table.BatchDelete(keys[:added], nil)
		r.must(err)
	}
}
