package kernel_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/packets"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

var forGuests = model.PacketPath{Interfaces: []string{lab.GuestLinks}}

// emulated says that this runs in test/vm. There a table of cases is thinned out
// like a chessboard, which still has every row and every column.
var emulated = os.Getenv(programs.PrebuiltEnv) != ""

// packetRig is a rig with a packet path.
type packetRig struct {
	*rig
	packets *packets.Path
}

func newPacketRig(t *testing.T) *packetRig {
	t.Helper()
	w := &packetRig{rig: newRig(t)}
	w.adopt()
	t.Cleanup(func() { w.must(w.packets.Close()) })
	return w
}

func (w *packetRig) adopt() { w.packets = &packets.Path{Pins: w.pins, Cut: w.everything().Release} }

// step runs a part of a test. The parts share the programs, as a guest's verifier takes its time.
func (r *rig) step(name string, body func()) {
	r.t.Helper()
	r.t.Log(name)
	r.Notef("step: %s", name)
	body()
}

func (w *packetRig) everything() sockets.Node {
	node := w.sockets()
	node.Pins = w.node.BPFFS
	return node
}

func (w *packetRig) try(wanted model.PacketPath) (err error) {
	w.node.Do(func() { err = w.packets.Apply(wanted, []string{w.node.Cgroup}) })
	return err
}

func (w *packetRig) apply(wanted model.PacketPath) {
	w.t.Helper()
	w.must(w.try(wanted))
}

func (w *packetRig) counters() maps.PacketCounters {
	w.t.Helper()
	counters, err := packets.Counters(w.node.BPFFS)
	w.must(err)
	return counters
}

func (w *packetRig) evict(backend netip.AddrPort, want int) {
	w.t.Helper()
	var (
		cuts []sockets.Cut
		err  error
	)
	w.node.Do(func() { cuts, err = w.everything().Reset(sockets.To(backend)) })
	w.must(errors.Join(err, equal("connections cut", len(cuts), want)))
	for _, cut := range cuts {
		w.must(equal("method", cut.Method, sockets.ByReset))
	}
}

// wantOpen waits until a backend has that many connections, by its own count and by the node's.
func (w *packetRig) wantOpen(backend netip.AddrPort, want int) {
	w.t.Helper()
	w.Eventually(soon, func() error {
		census, err := w.everything().Census(nil, nil)
		return errors.Join(err, equal("counted to "+backend.String(), census.Counts.To(backend), want),
			equal("open at "+backend.String(), w.echoes[backend].Open(), want))
	})
}

// wantFlowing waits until each stream that has not ended has had more data echoed
// than a few large frames hold.
func (r *rig) wantFlowing(dialer *lab.Dialer, streams int) {
	r.t.Helper()
	before := dialer.Dials()
	r.Eventually(soon, func() error {
		flowing := 0
		for i, dial := range dialer.Dials() {
			if dial.End == lab.Pending && dial.Received > before[i].Received+256<<10 {
				flowing++
			}
		}
		return equal("streams that flow", flowing, streams)
	})
}

func (r *rig) wantReset(dialer *lab.Dialer, want int) {
	r.t.Helper()
	r.Eventually(soon, func() error {
		ended := slices.DeleteFunc(dialer.Dials(), func(d lab.Dial) bool { return d.End != lab.Reset && d.End != lab.EOF })
		return equal(fmt.Sprintf("connections reset among %+v", dialer.Dials()), len(ended), want)
	})
}

func strictFirewall(host *lab.Host) {
	var script string
	for _, hook := range []string{"input", "forward", "output"} {
		script += fmt.Sprintf("add chain inet strict %[1]s_ { type filter hook %[1]s priority 0; }; add rule inet strict %[1]s_ ct state invalid drop; ", hook)
	}
	host.Run("nft", "add table inet strict; "+script)
}

// verifyChecksums makes the node finish each checksum as it sends the packet on, and
// the server check it. Between veths, an unfinished one is taken on trust.
func (r *rig) verifyChecksums() {
	r.t.Helper()
	r.node.StopOffloading()
	r.server.StopOffloading()
}

func (r *rig) backends(vip netip.AddrPort) []netip.AddrPort {
	if vip.Addr().Is4() {
		return r.v4
	}
	return r.v6
}

func TestGuests(t *testing.T) {
	w := newPacketRig(t)
	w.route(w.v4[:2], w.v6[:2])
	w.verifyChecksums()
	guests := map[lab.Wiring]*lab.Guest{lab.OnVeth: w.node.NewGuest("veth", lab.OnVeth), lab.OnTap: w.node.NewGuest("tap", lab.OnTap)}
	strictFirewall(&w.node.Host)

	w.step("are left alone, and nothing is loaded, until that is asked for", func() {
		w.apply(model.PacketPath{XDP: true})
		w.wantOutcome(guests[lab.OnVeth].Dial(service4, 1), lab.Unreachable)
		w.must(equal("the maps are there", w.pins.HasPackets(), false))
	})
	for _, xdp := range []bool{true, false} {
		w.apply(model.PacketPath{Interfaces: forGuests.Interfaces, XDP: xdp})
		for wiring, guest := range guests {
			for _, vip := range []netip.AddrPort{service4, service6} {
				if emulated && xdp == (wiring == lab.OnTap) != (vip == service4) {
					continue
				}
				w.step(fmt.Sprintf("on a %s reach %s and are evicted, with xdp %v", wiring, vip.Addr(), xdp), func() {
					before := w.counters().ByXDP
					w.useAndEvict(guest, vip)
					w.must(equal("XDP did the work", w.counters().ByXDP > before, xdp))
				})
			}
		}
	}

	guest := guests[lab.OnTap]
	w.step("that miss their RST get one with their next packet", func() { w.missTheReset(guest) })
	w.step("read an end, where another pool's get a RST", func() { w.cutGently(guest) })
	w.step("are drained at a quiet moment", func() { w.drain(guest) })
	w.step("hear of a refusal, and go elsewhere", func() {
		w.echoes[w.v4[0]].Close()
		defer w.listen(w.v4[0])
		failed := guest.Dial(service4, 6).Failed()
		w.must(equal("failed dials", len(failed), 1))
		w.wantOutcome(failed, lab.Refused)
	})
	w.step("find the path's MTU", func() {
		w.node.Do(func() {
			uplink, err := netlink.LinkByName("eth0")
			w.must(err)
			for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
				server := netlink.NewIPNet(w.server.Addr(family).AsSlice())
				w.must(netlink.RouteAdd(&netlink.Route{LinkIndex: uplink.Attrs().Index, Dst: server, MTU: 1300, MTULock: true}))
			}
		})
		dialer := guest.StartDialer()
		defer dialer.Close()
		dialer.DialWith(lab.DialOptions{To: service4, Stream: true})
		dialer.DialWith(lab.DialOptions{To: service6, Stream: true})
		w.wantFlowing(dialer, 2)
	})

	dialer := guest.StartDialer()
	dialer.DialWith(lab.DialOptions{To: service4, Stream: true})
	w.step("outlive the loader, and are adopted", func() {
		w.must(w.packets.Close())
		w.close()
		w.wantFlowing(dialer, 1)
		w.wantOutcome(guest.Dial(service6, 2), lab.OK)
		w.open()
		w.adopt()
		w.apply(forGuests)
		w.wantFlowing(dialer, 1)
		w.must(equal("our programs on the link", len(w.programsOn(guest.Link)), 2))
	})
	w.step("are reset when it is turned off, and nothing stays", func() {
		w.apply(model.PacketPath{})
		w.wantReset(dialer, 1)
		w.must(equal("programs on the link", fmt.Sprint(w.programsOn(guest.Link)), "[]"))
		w.must(equal("the maps are there", w.pins.HasPackets(), false))
		w.wantOutcome(w.node.Dial(service4, 1), lab.OK)
	})
}

func (w *packetRig) useAndEvict(guest *lab.Guest, vip netip.AddrPort) {
	backends, dialer := w.backends(vip), guest.StartDialer()
	defer dialer.Close()
	w.wantOutcome(dialer.DialWith(lab.DialOptions{To: vip, Count: 2, Hold: true}), lab.OK)
	w.wantOutcome(dialer.DialWith(lab.DialOptions{To: vip, Count: 2, Stream: true}), lab.OK)
	w.wantFlowing(dialer, 2)
	w.wantOpen(backends[0], 2)

	w.evict(backends[0], 2)
	w.wantReset(dialer, 2)
	w.wantOpen(backends[0], 0)
	w.wantFlowing(dialer, 1)
	w.evict(backends[1], 2)
	w.wantOpen(backends[1], 0)
}

func (w *packetRig) missTheReset(guest *lab.Guest) {
	dialer := guest.StartDialer()
	defer dialer.Close()
	dialer.DialWith(lab.DialOptions{To: service4, Count: 2, Stream: true})
	guest.Run("nft", "add table ip deaf; add chain ip deaf in { type filter hook input priority 0; }; add rule ip deaf in tcp flags rst drop")
	w.evict(w.v4[0], 1)
	w.evict(w.v4[1], 1)
	guest.Run("nft", "delete table ip deaf")
	w.wantReset(dialer, 2)
}

func (w *packetRig) cutGently(guest *lab.Guest) {
	defer w.route(w.v4[:2], w.v6[:2])
	for pool, end := range []lab.Outcome{lab.EOF, lab.Reset} {
		w.must(w.path.Apply([]model.Route{{VIP: service4, Kind: model.ExtraVIP, Pool: pool, Node: w.v4[:1], Pods: w.v4[:1]}}))
		dialer := guest.StartDialer()
		dialer.DialWith(holdOne)
		w.wantOpen(w.v4[0], 1)
		w.evict(w.v4[0], 1)
		w.wantEnds(dialer, service4, end) // a guest knows no other peer
		w.wantOpen(w.v4[0], 0)
		dialer.Close()
	}
}

func (w *packetRig) drain(guest *lab.Guest) {
	dialer := guest.StartDialer()
	defer dialer.Close()
	dialer.DialWith(lab.DialOptions{To: service4, Count: 2, Hold: true})
	var (
		cuts []sockets.Cut
		err  error
	)
	w.node.Do(func() {
		cuts, err = drain(w.t.Context(), w.everything(), sockets.To(w.v4[0]), 0, time.Now().Add(soon))
	})
	w.must(errors.Join(err, equal("connections cut", len(cuts), 1)))
	w.must(equal("method", cuts[0].Method, sockets.WhenQuiet))
	w.wantReset(dialer, 1)
	w.wantOpen(w.v4[0], 0)
	w.wantOpen(w.v4[1], 1)
}

// programsOn names the TC programs on one of the node's links, of either kind.
func (r *rig) programsOn(name string) (names []string) {
	r.t.Helper()
	r.node.Do(func() {
		device, err := netlink.LinkByName(name)
		r.must(err)
		for point, parent := range map[ebpf.AttachType]uint32{ebpf.AttachTCXIngress: netlink.HANDLE_MIN_INGRESS, ebpf.AttachTCXEgress: netlink.HANDLE_MIN_EGRESS} {
			filters, err := netlink.FilterList(device, parent)
			r.must(err)
			for _, filter := range filters {
				names = append(names, filter.(*netlink.BpfFilter).Name)
			}
			if result, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: point}); err == nil { // else it has no TCX
				for _, program := range result.Programs {
					names = append(names, fmt.Sprint("TCX program ", program.ID))
				}
			}
		}
	})
	return names
}

// newCounter makes a program that counts frames, and has the last word on them.
func (r *rig) newCounter(kind ebpf.ProgramType, action int32) (*ebpf.Program, func() uint64) {
	r.t.Helper()
	seen, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	r.must(err)
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "cni", Type: kind, Instructions: asm.Instructions{
		asm.LoadMapValue(asm.R1, seen.FD(), 0),
		asm.Mov.Imm(asm.R0, 1),
		asm.StoreXAdd(asm.R1, asm.R0, asm.DWord),
		asm.Mov.Imm(asm.R0, action),
		asm.Return(),
	}})
	r.must(err)
	r.t.Cleanup(func() { r.must(errors.Join(program.Close(), seen.Close())) })
	return program, func() (frames uint64) {
		r.must(seen.Lookup(uint32(0), &frames))
		return frames
	}
}

func TestACNIKeepsItsProgramsOnAGuestsLink(t *testing.T) {
	w := newPacketRig(t)
	guest := w.node.NewGuest("guest", lab.OnVeth)
	onXDP, seenByXDP := w.newCounter(ebpf.XDP, xdpPass)
	onTC, seenByTC := w.newCounter(ebpf.SchedCLS, int32(netlink.TC_ACT_OK))
	cniFilter := func(index int, parent, handle uint32) netlink.Filter { // at the priority that Cilium takes
		attrs := netlink.FilterAttrs{LinkIndex: index, Parent: parent, Handle: handle, Priority: 1, Protocol: unix.ETH_P_ALL}
		return &netlink.BpfFilter{FilterAttrs: attrs, Fd: onTC.FD(), Name: "cni", DirectAction: true}
	}
	w.node.Do(func() {
		device, err := netlink.LinkByName(guest.Link)
		w.must(err)
		index := device.Attrs().Index
		w.must(netlink.LinkSetXdpFdWithFlags(device, onXDP.FD(), unix.XDP_FLAGS_SKB_MODE))
		w.must(netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_CLSACT}}))
		for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
			w.must(netlink.FilterAdd(cniFilter(index, parent, 1)))
		}
	})
	wantSeen := func(to netip.AddrPort) {
		t.Helper()
		byXDP, byTC := seenByXDP(), seenByTC()
		w.wantOutcome(guest.Dial(to, 1), lab.OK)
		w.must(equal("the CNI saw the handshake", seenByXDP() >= byXDP+2 && seenByTC() >= byTC+3, true))
	}

	if err := w.try(model.PacketPath{Interfaces: forGuests.Interfaces, XDP: true}); err == nil || !strings.Contains(err.Error(), `has "cni", so TC does the work`) {
		t.Fatalf("got %v, want to hear that XDP is taken", err)
	}
	wantSeen(service4)
	wantSeen(w.v4[0])

	t.Log("the CNI puts a program ahead of ours")
	w.node.Do(func() {
		device, err := netlink.LinkByName(guest.Link)
		w.must(err)
		first, err := link.AttachTCX(link.TCXOptions{Interface: device.Attrs().Index, Program: onTC, Attach: ebpf.AttachTCXIngress, Anchor: link.Head()})
		if errors.Is(err, ebpf.ErrNotSupported) {
			err = netlink.FilterAdd(cniFilter(device.Attrs().Index, netlink.HANDLE_MIN_INGRESS, 2))
		} else if err == nil {
			t.Cleanup(func() { first.Close() })
		}
		w.must(err)
	})
	w.wantOutcome(guest.Dial(service4, 1), lab.Unreachable)
	w.apply(forGuests)
	wantSeen(service4)

	w.must(w.packets.Close())
	w.close()
	w.node.Do(func() { w.must(loader.Uninstall(w.node.BPFFS, func() {})) })
	w.must(equal("programs on the link, which are the CNI's", len(w.programsOn(guest.Link)), 3))
	wantSeen(w.v4[0])
	if _, err := os.Stat(w.node.BPFFS); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("pins are left: %v", err)
	}
}

func TestGuestsLinksAreFollowed(t *testing.T) {
	w := newPacketRig(t)
	ctx, stop := context.WithCancel(t.Context())
	news, ended := make(chan struct{}, 1), make(chan error)
	go w.node.Do(func() {
		ended <- packets.WatchLinks(ctx, func() {
			select {
			case news <- struct{}{}:
			default:
			}
		})
	})
	defer func() {
		stop()
		w.must(<-ended)
	}()
	wantAttached := func(links int) {
		t.Helper()
		w.Eventually(soon, func() error {
			select {
			case <-news:
				_ = w.try(forGuests) // a list of links can be interrupted, by what is news too
			default:
			}
			dirs, err := filepath.Glob(filepath.Join(w.node.BPFFS, "v2/interfaces/*"))
			return errors.Join(err, equal("links with pins", len(dirs), links))
		})
	}
	<-news

	guest := w.node.NewGuest("guest", lab.OnVeth)
	w.node.NewPod("pod")
	wantAttached(1)
	guest.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 3, Hold: true})
	w.wantOpen(w.v4[0], 1)

	w.node.Do(func() {
		device, err := netlink.LinkByName(guest.Link)
		w.must(errors.Join(err, netlink.LinkDel(device)))
	})
	wantAttached(0)
	w.wantOpen(w.v4[0], 0)
}
