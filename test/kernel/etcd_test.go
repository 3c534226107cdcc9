package kernel_test

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// startAPIServer starts a stand-in for one, and returns a route that takes its dials.
func (r *rig) startAPIServer(endpoint, peer netip.AddrPort) (*lab.Dialer, model.EtcdRoute) {
	r.t.Helper()
	apiserver := r.node.StartDialerAs("kube-apiserver")
	process, err := procfs.NewProc(apiserver.Pid())
	r.must(err)
	stat, err := process.Stat()
	r.must(err)
	return apiserver, model.EtcdRoute{Started: stat.Starttime, Endpoint: endpoint, Peer: peer, Usable: true}
}

func TestOnlyTheAPIServersDialsToEtcdAreSteered(t *testing.T) {
	r := newRig(t)
	r.keepRenewing()
	for text, peer := range map[string]netip.AddrPort{"127.0.0.1:2379": r.v4[0], "[::1]:2379": r.v6[0]} {
		endpoint := netip.MustParseAddrPort(text)
		apiserver, route := r.startAPIServer(endpoint, peer)
		r.must(r.path.SetEtcdRoute(route))

		t.Log("nothing listens")
		r.wantSpread(apiserver.Dial(endpoint, 2), peer)
		r.wantOutcome(apiserver.Dial(netip.AddrPortFrom(endpoint.Addr(), 2380), 1), lab.Refused)
		r.wantOutcome(r.node.Dial(endpoint, 1), lab.Refused)
		var next *lab.Dialer
		r.Eventually(soon, func() error {
			var its model.EtcdRoute
			next, its = r.startAPIServer(endpoint, peer)
			return equal("the next apiserver started in a later clock tick", its.Started > route.Started, true)
		})
		r.wantOutcome(next.Dial(endpoint, 1), lab.Refused)

		t.Log("a member listens, and then the agent says that it is not to be used")
		r.node.StartEcho(endpoint)
		r.wantSpread(apiserver.Dial(endpoint, 2), endpoint)
		route.Away = true
		r.must(r.path.SetEtcdRoute(route))
		r.wantSpread(apiserver.Dial(endpoint, 2), peer)
		r.wantSpread(r.node.Dial(endpoint, 2), endpoint)

		t.Log("no peer can be used")
		route.Usable = false
		r.must(r.path.SetEtcdRoute(route))
		r.wantSpread(apiserver.Dial(endpoint, 2), endpoint)
	}
}

func TestWithNoAgentEtcdIsNotSteered(t *testing.T) {
	r := newRig(t)
	apiserver, route := r.startAPIServer(netip.MustParseAddrPort("127.0.0.1:2379"), r.v4[0])
	route.Away = true
	r.must(r.path.SetEtcdRoute(route))
	r.must(r.path.Renew())
	r.wantSpread(apiserver.Dial(route.Endpoint, 1), route.Peer)
	r.must(r.path.Lapse())
	r.wantOutcome(apiserver.Dial(route.Endpoint, 1), lab.Refused)
}

func TestOnlyTheAPIServersConnectionsToEtcdAreCut(t *testing.T) {
	r := newBareRig(t)
	member, other := r.v4[0], r.v4[1]
	apiserver, backup := r.node.StartDialer(), r.node.StartDialer()
	apiserver.DialWith(lab.DialOptions{To: member, Count: 2, Hold: true})
	apiserver.DialWith(lab.DialOptions{To: other, Count: 1, Hold: true})
	backup.DialWith(lab.DialOptions{To: member, Count: 1, Hold: true})
	find := func(d *lab.Dialer, to netip.AddrPort) (conns *sockets.EtcdConns) {
		var err error
		r.node.Do(func() { conns, err = sockets.FindEtcdConns(d.Pid(), to) })
		r.must(err)
		t.Cleanup(conns.Close)
		return conns
	}

	conns := find(apiserver, member)
	r.must(equal("found", conns.Len(), 2))
	r.must(conns.CheckCut())
	r.must(conns.Cut())
	r.must(equal("left", [3]int{find(apiserver, member).Len(), find(apiserver, other).Len(), find(backup, member).Len()}, [3]int{0, 1, 1}))
}

func TestAConnectionGoesHomeOnlyWithNoWriteOpen(t *testing.T) {
	r := newBareRig(t)
	apiserver := r.node.StartDialer()
	apiserver.DialWith(lab.DialOptions{To: r.v4[0], Count: 1, Hold: true})
	var (
		conns *sockets.EtcdConns
		err   error
	)
	r.node.Do(func() { conns, err = sockets.FindEtcdConns(apiserver.Pid(), r.v4[0]) })
	r.must(err)
	defer conns.Close()
	cutIdle := func(within, oldestWrite time.Duration) (left int) {
		ctx, cancel := context.WithTimeout(t.Context(), within)
		defer cancel()
		r.must(conns.CutIdle(ctx, func() (time.Duration, error) { return oldestWrite, nil }))
		return conns.Len()
	}

	r.must(equal("left while a write is older than its last send", cutIdle(1500*time.Millisecond, time.Hour), 1))
	r.must(equal("left once all writes are newer", cutIdle(soon, time.Millisecond), 0))
}

// A member that is killed stays in this state for less than a millisecond. Here its files
// are given up in the same way, and the kernel is kept from closing the listener by a socket that lingers.
func TestAListenerThatIsBeingClosedDoesNotCount(t *testing.T) {
	r := newRig(t)
	r.keepRenewing()
	apiserver, route := r.startAPIServer(netip.MustParseAddrPort("127.0.0.1:2379"), r.v4[0])
	r.must(r.path.SetEtcdRoute(route))

	const first, listener, last = 900, 901, 902
	var errs []error
	open := func(fd int, port int) *unix.SockaddrInet4 {
		made, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		copied, copyErr := unix.FcntlInt(uintptr(made), unix.F_DUPFD_CLOEXEC, fd)
		errs = append(errs, err, copyErr, equal("the descriptor", copied, fd), unix.Close(made))
		return &unix.SockaddrInet4{Addr: route.Endpoint.Addr().As4(), Port: port}
	}
	r.node.Do(func() {
		address := open(listener, int(route.Endpoint.Port()))
		errs = append(errs, unix.Bind(listener, address), unix.Listen(listener, 64))
		for _, fd := range []int{first, last} { // kernels differ in which end they begin with
			errs = append(errs, unix.Connect(fd, open(fd, address.Port)))
			_, err := unix.SendmsgN(fd, make([]byte, 16<<20), nil, nil, unix.MSG_DONTWAIT) // more than can be delivered
			errs = append(errs, err, unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: int32(soon.Seconds())}))
		}
	})
	r.must(errors.Join(errs...))
	r.wantSpread(apiserver.Dial(route.Endpoint, 1), route.Endpoint)

	go unix.CloseRange(first, last, 0) //nolint:errcheck // the wait below fails if this does
	r.Eventually(soon, func() error { return equal("the peer", apiserver.Dial(route.Endpoint, 1)[0].Peer, route.Peer) })
	r.wantSpread(r.node.Dial(route.Endpoint, 1), route.Endpoint) // so it is still listening
}
