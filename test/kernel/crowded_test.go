package kernel_test

import (
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/test/lab"
)

// The benchmark resets has the times.
func TestACrowdTakesLittleMemoryForEachSocket(t *testing.T) {
	const count, bytesEach = 3000, 3000
	r := newRig(t)
	// The server accepts nothing, so that it takes no memory in this process.
	backend := r.server.AddrPort(lab.IPv4, 6443)
	var (
		listener net.Listener
		err      error
	)
	crowd := func() *lab.Dialer {
		r.server.Do(func() { listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(backend)) })
		r.must(err)
		dialer := r.node.StartDialer()
		r.wantOutcome(dialer.DialWith(lab.DialOptions{To: service4, Count: count, Hold: true, NoPeer: true, Timeout: soon}), lab.OK)
		return dialer
	}
	r.routeHealthy(backend)
	node := r.sockets()

	dialer := crowd()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	cuts, err := node.Reset(sockets.To(backend))
	runtime.ReadMemStats(&after)
	r.must(err)
	r.must(equal("sockets cut", len(cuts), count))
	r.wantReset(dialer, count)
	r.must(listener.Close())
	each := (after.TotalAlloc - before.TotalAlloc) / count
	t.Logf("an eviction allocates %d bytes for each socket", each)
	r.must(equal("an eviction allocates too much", each > bytesEach, false))

	// Each goroutine has a stack of 8 kB. With no evidence of idleness, all connections wait until the deadline.
	dialer = crowd()
	defer listener.Close()
	var tooMany atomic.Bool
	policy := sockets.Policy{Drain: true, Deadline: time.Now().Add(time.Second), Evidence: func(netip.AddrPort) sockets.Evidence {
		if runtime.NumGoroutine() > count/2 {
			tooMany.Store(true)
		}
		return sockets.Evidence{Sampled: true}
	}}
	moves, err := node.Move(t.Context(), sockets.To(backend), policy)
	r.must(err)
	r.must(equal("sockets drained", len(moves.Cuts), count))
	r.wantReset(dialer, count)
	r.must(equal("a drain has a goroutine for each socket", tooMany.Load(), false))
}
