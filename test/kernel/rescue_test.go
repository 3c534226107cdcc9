package kernel_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

var withRescue = model.PacketPath{Rescue: true}

// serve gives both families' VIPs these backends, with rescue on.
func (w *packetRig) serve(backends ...netip.AddrPort) {
	w.t.Helper()
	v6 := slices.DeleteFunc(slices.Clone(backends), func(b netip.AddrPort) bool { return b.Addr().Is4() })
	w.route(slices.DeleteFunc(backends, func(b netip.AddrPort) bool { return b.Addr().Is6() }), v6)
	w.apply(withRescue)
}

// dialRescued makes streams until one has been sent to bad, which is in the VIP with
// one other backend. It leaves only that one open. No dial may fail.
func (w *packetRig) dialRescued(from *lab.Host, vip, bad netip.AddrPort) *lab.Dialer {
	w.t.Helper()
	var dialer *lab.Dialer
	w.Eventually(soon, func() error {
		if w.pins != nil {
			w.must(w.path.Renew()) // or no mark would end
		}
		dialer = from.StartDialer()
		dials := dialer.DialWith(lab.DialOptions{To: vip, Stream: true, Timeout: soon})
		w.wantOutcome(dials, lab.OK)
		w.must(equal("getpeername", dials[0].PeerName, vip))
		if dials[0].Peer != bad {
			dialer.Close()
		}
		return equal("the socket's own idea of its peer", dials[0].Peer, bad)
	})
	return dialer
}

// wantRescue follows a connection from bad to good, and to its eviction there.
func (w *packetRig) wantRescue(from *lab.Host, vip, bad, good netip.AddrPort) {
	w.t.Helper()
	before := w.counters().Rescued
	dialer := w.dialRescued(from, vip, bad)
	defer dialer.Close()
	w.must(equal("rescues counted", w.counters().Rescued > before, true))
	w.wantOpen(good, 1)

	w.evict(bad, 0)
	w.wantFlowing(dialer, 1)
	w.evict(good, 1)
	w.wantReset(dialer, 1)
	if bad.Addr() == w.node.Addr(lab.IPv4) && from == &w.node.Host {
		// If a stream outruns the RST for its server, this kernel sends no other.
		w.echoes[good].Close()
		w.listen(good)
	}
	w.wantOpen(good, 0)
}

// The pod goes first, as a refusal on the node steers everyone for a second.
func TestRescue(t *testing.T) {
	w := newPacketRig(t)
	other, pod := w.NewMachine("other"), w.node.NewPod("pod")
	w.verifyChecksums()
	strictFirewall(&w.node.Host)
	const refuses, silent, rejects = 7001, 7002, 7003
	w.node.PartitionPort(silent, other)
	other.Run("sh", "-ec", "cd /proc/sys/net; echo 0 >ipv4/icmp_ratemask; echo 0 >ipv6/icmp/ratelimit")
	other.Run("nft", fmt.Sprintf("add table inet own; add chain inet own in { type filter hook input priority 0; }; add rule inet own in tcp dport %d reject", rejects))

	for family, vip := range map[lab.Family]netip.AddrPort{lab.IPv4: service4, lab.IPv6: service6} {
		good := w.backends(vip)[0]
		for name, port := range map[string]uint16{"refuses": refuses, "is silent": silent, "sends an ICMP error": rejects} {
			bad := other.AddrPort(family, port)
			w.serve(bad, good)
			for i, from := range []*lab.Host{&pod.Host, &w.node.Host} {
				if emulated && (i+int(family)+int(port))%2 == 0 {
					continue
				}
				w.step(fmt.Sprintf("%s from a backend that %s, for the %s", family, name, from), func() {
					hidden := w.counters().RefusalsHidden
					w.wantRescue(from, vip, bad, good)
					w.must(equal("a refusal was hidden", w.counters().RefusalsHidden > hidden, port != silent))
				})
			}
		}
		w.step(fmt.Sprintf("%s ends in a refusal when all refuse", family), func() {
			w.serve(other.AddrPort(family, refuses), other.AddrPort(family, rejects), w.server.AddrPort(family, refuses))
			for _, from := range []*lab.Host{&pod.Host, &w.node.Host} {
				w.wantOutcome(from.StartDialer().DialWith(lab.DialOptions{To: vip, Count: 3, Concurrent: true, Timeout: 1900 * time.Millisecond}), lab.Refused)
			}
		})
	}

	bad, good := other.AddrPort(lab.IPv4, refuses), w.v4[0]
	w.step("serves an IPv6 socket that dials IPv4", func() {
		w.serve(bad, good)
		w.wantRescue(&pod.Host, lab.Mapped(service4), bad, good)
	})
	w.step("keeps to the VIP's family and scope", func() {
		w.must(w.path.Apply([]model.Route{
			{VIP: service4, Kind: model.ServiceVIP, Node: []netip.AddrPort{bad, good}, Pods: []netip.AddrPort{bad}},
			{VIP: service6, Kind: model.ServiceVIP, Pods: []netip.AddrPort{bad, w.v6[0]}},
		}))
		w.apply(withRescue)
		w.wantOutcome(pod.Dial(service4, 2), lab.Refused)
		w.Eventually(soon, func() error { // once the mark of those refusals has gone
			w.must(w.path.Renew())
			return equal("refused of two", len(pod.Dial(service6, 2).Failed()), 1)
		})
	})
	w.step("leaves the agent's own dials, and direct ones, to their fate", func() {
		w.serve(bad, good)
		w.wantOutcome(w.node.Dial(bad, 1), lab.Refused)
		fd := w.socketOf(0)
		w.must(w.pins.Maps().Bypass(fd, bad))
		if err := connect(fd, bad); !errors.Is(err, syscall.ECONNREFUSED) {
			w.t.Fatalf("the agent's dial ended in %v", err)
		}
	})
	w.step("waits no longer than usual when all are silent", func() {
		w.node.PartitionPort(silent+100, other)
		w.serve(other.AddrPort(lab.IPv4, silent), other.AddrPort(lab.IPv4, silent+100))
		fd := w.socketOf(0)
		w.must(syscall.SetNonblock(fd, true))
		w.must(equal("the connect", connect(fd, service4), error(syscall.EINPROGRESS)))
		w.Eventually(soon, func() error {
			info, err := unix.GetsockoptTCPInfo(fd, syscall.IPPROTO_TCP, syscall.TCP_INFO)
			w.must(err)
			return equal("several SYNs were sent again", info.Retransmits >= 3, true)
		})
		retries, err := syscall.GetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_SYNCNT)
		w.must(errors.Join(err, equal("SYN retries", retries, 6+3), syscall.Shutdown(fd, syscall.SHUT_RDWR)))
		w.serve(bad, good)
	})
	w.step("ends in a refusal when the table is full", func() {
		defer w.fillTable()()
		w.Eventually(soon, func() error {
			w.must(w.path.Renew())
			w.wantOutcome(pod.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 2, Timeout: soon}).Failed(), lab.Refused)
			return equal("counted as lost", w.counters().RescuesLost > 0, true)
		})
	})
	w.step("keeps apart two flows from one port", func() {
		first := w.dialRescued(&w.node.Host, service4, bad)
		defer first.Close()
		const sysctls = "cd /proc/sys/net/ipv4; echo %d >tcp_max_tw_buckets; echo %d %d >ip_local_port_range"
		port := first.Dials()[0].Local.Port()
		w.node.Run("sh", "-ec", fmt.Sprintf(sysctls, 0, port, port))
		defer w.node.Run("sh", "-ec", fmt.Sprintf(sysctls, 1024, 32768, 60999))

		w.serve(good, w.v4[1])
		second := w.dialRescued(&w.node.Host, service4, good) // where the first already is
		defer second.Close()
		w.wantFlowing(first, 1)
		w.wantFlowing(second, 1)
		w.serve(bad, good)
	})
	w.step("gives the agent a moment when the only backend refuses", func() {
		w.serve(bad)
		hidden := w.counters().RefusalsHidden
		w.wantOutcome(pod.Dial(service4, 1), lab.Refused)
		w.must(equal("it was hidden at first", w.counters().RefusalsHidden > hidden, true))
		w.serve(bad, good)
	})
	w.step("cuts a flow whose first backend no longer answers ARP", func() {
		dialer := w.dialRescued(&w.node.Host, service4, bad)
		defer dialer.Close()
		w.node.Do(func() { w.must(w.packets.Collect(0)) })
		w.wantFlowing(dialer, 1)

		other.Destroy()
		w.node.Do(func() { // as it would lapse in half a minute
			uplink, err := net.InterfaceByName("eth0")
			w.must(errors.Join(err, netlink.NeighDel(&netlink.Neigh{LinkIndex: uplink.Index, IP: bad.Addr().AsSlice()})))
		})
		w.Eventually(soon, func() (err error) {
			w.node.Do(func() { err = w.packets.Collect(0) })
			return errors.Join(err, equal("its end", dialer.Dials()[0].End, lab.EOF))
		})
	})

	bad, good = w.server.AddrPort(lab.IPv4, refuses), w.v4[1]
	w.step("needs no loader, and cuts its flows when it is turned off", func() {
		w.serve(bad, good)
		w.must(w.packets.Close())
		w.close()
		dialer := w.dialRescued(&pod.Host, service4, bad)
		w.open()
		w.adopt()
		w.apply(withRescue)
		w.wantFlowing(dialer, 1)

		w.apply(model.PacketPath{})
		w.wantReset(dialer, 1)
		w.wantOpen(good, 0)
		w.must(equal("programs on the uplink", fmt.Sprint(w.programsOn("eth0")), "[]"))
		w.Eventually(soon, func() error { // The rescued dial has marked the backend, and only a renewal ends that.
			return errors.Join(w.path.Renew(), equal("refused of two", len(pod.Dial(service4, 2).Failed()), 1))
		})
	})
}

// One cut may have sockets of both families in one namespace.
func TestTurningRescueOffResetsFlowsOfBothFamilies(t *testing.T) {
	w := newPacketRig(t)
	bad4, bad6 := w.server.AddrPort(lab.IPv4, 7001), w.server.AddrPort(lab.IPv6, 7001)
	w.serve(bad4, w.v4[0], bad6, w.v6[0])
	dialers := []*lab.Dialer{w.dialRescued(&w.node.Host, service4, bad4), w.dialRescued(&w.node.Host, service6, bad6)}

	w.apply(model.PacketPath{})
	for _, dialer := range dialers {
		w.wantReset(dialer, 1)
	}
}

func TestRescueOnANodeThatIsABackend(t *testing.T) {
	w := newPacketRig(t)
	pod := w.node.NewPod("pod")
	w.verifyChecksums()
	w.node.Run("nft", "add table inet strict; add chain inet strict in { type filter hook prerouting priority 0; }; "+
		"add rule inet strict in ct state invalid drop")
	for family, vip := range map[lab.Family]netip.AddrPort{lab.IPv4: service4, lab.IPv6: service6} {
		here := w.node.AddrPort(family, 6001)
		w.echoes[here] = w.node.StartEcho(here)
		for name, pair := range map[string][2]netip.AddrPort{
			"from its own": {w.node.AddrPort(family, 7001), w.backends(vip)[0]},
			"to its own":   {w.server.AddrPort(family, 7001), here},
		} {
			w.serve(pair[0], pair[1])
			for _, from := range []*lab.Host{&pod.Host, &w.node.Host} {
				w.step(fmt.Sprintf("%s %s, for the %s", family, name, from), func() { w.wantRescue(from, vip, pair[0], pair[1]) })
			}
		}
	}
}

func TestRescueFollowsARouteToAnotherLink(t *testing.T) {
	w := newPacketRig(t)
	outdated := func() (outdated bool) {
		w.node.Do(func() { outdated = w.packets.Outdated() })
		return outdated
	}
	w.node.Run("sh", "-ec", "ip link add other0 type veth peer name other1; ip link set other0 up; ip link set other1 up")
	w.serve(w.v4[0])
	w.must(equal("outdated at rest", outdated(), false))

	w.node.Run("ip", "route", "add", w.v4[0].Addr().String(), "dev", "other0")
	w.must(equal("outdated by the new route", outdated(), true))
	w.apply(withRescue)
	w.must(equal("outdated still", outdated(), false))
	w.must(equal("programs on the new link", len(w.programsOn("other0")), 2))
}

func TestRescueOnASlowLink(t *testing.T) {
	w := newPacketRig(t)
	slow := w.NewMachine("slow")
	slow.SetRoundTrip(300 * time.Millisecond)
	far := []netip.AddrPort{slow.AddrPort(lab.IPv4, 6001), slow.AddrPort(lab.IPv4, 6002), slow.AddrPort(lab.IPv4, 6003)}
	for _, backend := range far {
		w.echoes[backend] = slow.StartEcho(backend)
	}
	w.node.Dial(far[0], 1) // for ARP
	pod := w.node.NewPod("pod")
	strictFirewall(&w.node.Host)

	w.step("the first to be asked wins, and the others have nothing left", func() {
		w.serve(far...)
		dialer := pod.StartDialer()
		defer dialer.Close()
		w.wantSpread(dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Concurrent: true, Hold: true, Timeout: soon}), far...)
		for _, backend := range far {
			w.wantOpen(backend, 1)
		}
		w.must(equal("rescues", w.counters().Rescued, 0))
	})
	w.step("a refusal from nearby does not end the wait", func() {
		w.serve(far[0], w.server.AddrPort(lab.IPv4, 7001))
		w.wantOutcome(pod.StartDialer().DialWith(lab.DialOptions{To: service4, Count: 2, Concurrent: true, Timeout: soon}), lab.OK)
	})
	for name, late := range map[string]netip.AddrPort{"SYN-ACK": far[0], "refusal": slow.AddrPort(lab.IPv4, 7001)} {
		w.step("a late "+name+" does not disturb the winner", func() {
			w.serve(late, w.v4[0])
			w.node.Run("nft", "add table ip heard; delete table ip heard; add table ip heard; "+
				"add set ip heard answers { type inet_service; flags dynamic; }; "+
				"add chain ip heard in { type filter hook prerouting priority raw; }; "+
				"add rule ip heard in iifname eth0 tcp flags & (syn | rst) != 0 update @answers { tcp dport counter }")
			dialer := w.dialRescued(&pod.Host, service4, late)
			defer dialer.Close()
			w.Consistently(500*time.Millisecond, func() error { return equal("its end", dialer.Dials()[0].End, lab.Pending) })
			w.wantFlowing(dialer, 1)
			heard, once := w.node.Run("nft", "list set ip heard answers"), fmt.Sprint(dialer.Dials()[0].Local.Port(), " counter packets 1 ")
			if !strings.Contains(heard, once) {
				w.t.Fatalf("the node should have heard the winner alone, as %q:\n%s", once, heard)
			}
		})
	}
}
