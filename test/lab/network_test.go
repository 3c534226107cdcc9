package lab_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/test/lab"
)

const brief = 200 * time.Millisecond

// expect makes one dial and fails unless it has that outcome.
func expect(t *testing.T, from *lab.Dialer, to netip.AddrPort, want lab.Outcome) {
	t.Helper()
	options := lab.DialOptions{To: to}
	if want == lab.TimedOut {
		options.Timeout = brief
	}
	if got := from.DialWith(options)[0]; got.Outcome != want {
		t.Fatalf("dial to %s: %s, want %s", to, got.Outcome, want)
	}
}

func TestMachinesAndPodsReachTheLabAndNothingElse(t *testing.T) {
	l := lab.New(t)
	server, worker := l.NewMachine("server"), l.NewMachine("worker")
	v4 := server.StartEcho(server.AddrPort(lab.IPv4, 80)).Address
	v6 := server.StartEcho(server.AddrPort(lab.IPv6, 80)).Address

	for _, host := range []*lab.Host{&worker.Host, &worker.NewPod("pod").Host} {
		dialer := host.StartDialer()
		for to, peer := range map[netip.AddrPort]netip.AddrPort{v4: v4, v6: v6, lab.Mapped(v4): v4} {
			for _, udp := range []bool{false, true} {
				got := dialer.DialWith(lab.DialOptions{To: to, UDP: udp})[0]
				if got.Outcome != lab.OK || got.PeerName != to || got.Peer != peer || got.Took > 900*time.Millisecond {
					t.Errorf("%s to %s (UDP: %t): %+v", host, to, udp, got)
				}
			}
		}
		expect(t, dialer, server.AddrPort(lab.IPv4, 81), lab.Refused)
		expect(t, dialer, lab.ServiceAddress(lab.IPv4), lab.Unreachable)
		expect(t, dialer, lab.ServiceAddress(lab.IPv6), lab.Unreachable)
		expect(t, dialer, netip.MustParseAddrPort("203.0.113.1:80"), lab.Unreachable)
	}
}

func TestAHostHasItsOwnNamesAndCgroup(t *testing.T) {
	l := lab.New(t)
	worker, other := l.NewMachine("worker"), l.NewMachine("other")
	worker.SetHosts(map[string][]netip.Addr{"cp.example.com": {other.Addr(lab.IPv4)}})

	if got := worker.Run("getent", "hosts", "cp.example.com"); !strings.HasPrefix(got, "192.0.2.12") {
		t.Errorf("the name resolves to %q", got)
	}
	if got, err := other.Try("getent", "hosts", "cp.example.com"); err == nil {
		t.Errorf("on another machine it resolves to %q", got)
	}
	if got := worker.Run("uname", "-n"); got != "worker\n" {
		t.Errorf("the host name is %q", got)
	}
	if got := worker.NewPod("pod").Run("cat", "/proc/self/cgroup"); !strings.Contains(got, "/worker-1/pod-") {
		t.Errorf("a pod's cgroup is not below its machine's:\n%s", got)
	}
}

func TestFaultsAreSilentAndEnd(t *testing.T) {
	l := lab.New(t)
	a, b, c := l.NewMachine("a"), l.NewMachine("b"), l.NewMachine("c")
	fromB, fromC := b.StartDialer(), c.StartDialer()
	for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
		one, two := a.StartEcho(a.AddrPort(family, 1)).Address, a.StartEcho(a.AddrPort(family, 2)).Address

		a.Unplug()
		expect(t, fromB, one, lab.TimedOut)
		a.Plug()
		expect(t, fromB, one, lab.OK)

		a.Partition(b)
		expect(t, fromB, one, lab.TimedOut)
		expect(t, fromC, one, lab.OK)
		a.Heal()

		a.PartitionPort(1, b)
		expect(t, fromB, one, lab.TimedOut)
		expect(t, fromB, two, lab.OK)
		a.Heal()
		expect(t, fromB, one, lab.OK)
	}

	a.SetLoss(30) // each way, so 51 of 100 handshakes fail
	batch := lab.DialOptions{To: a.AddrPort(lab.IPv4, 1), Count: 100, Concurrent: true, Timeout: 900 * time.Millisecond}
	if failed := len(fromB.DialWith(batch).Failed()); failed < 25 || failed > 77 {
		t.Errorf("%d of 100 dials failed under loss", failed)
	}
	a.SetLoss(0)
	if failed := fromB.DialWith(batch).Failed(); len(failed) > 0 {
		t.Errorf("after the loss ended: %+v", failed)
	}
}

func TestHeldConnectionsTellHowTheyEnded(t *testing.T) {
	l := lab.New(t)
	server, worker := l.NewMachine("server"), l.NewMachine("worker")
	echo, dialer := server.StartEcho(server.AddrPort(lab.IPv4, 80)), worker.StartDialer()
	dialer.DialWith(lab.DialOptions{To: echo.Address, Hold: true})
	dialer.DialWith(lab.DialOptions{To: echo.Address, Stream: true})
	l.Eventually(5*time.Second, func() error {
		if d := dialer.Dials(); echo.Open() != 2 || d[0].End != lab.Pending || d[1].Received < 1<<20 {
			return fmt.Errorf("%d open at the server, and the client has %+v", echo.Open(), d)
		}
		return nil
	})

	echo.Close()
	l.Eventually(5*time.Second, func() error {
		if d := dialer.Dials(); d[0].End != lab.EOF || (d[1].End != lab.Reset && d[1].End != lab.EOF) {
			return fmt.Errorf("the client has %+v", d)
		}
		return nil
	})
}

func TestAnAddressCanBeTakenOver(t *testing.T) {
	l := lab.New(t)
	old, dialer := l.NewMachine("old"), l.NewMachine("worker").StartDialer()
	address := old.StartEcho(old.AddrPort(lab.IPv4, 80)).Address
	expect(t, dialer, address, lab.OK)

	old.Destroy()
	expect(t, dialer, address, lab.TimedOut)
	l.NewMachineAt("new", address.Addr())
	expect(t, dialer, address, lab.Refused)
}
