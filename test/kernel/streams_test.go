package kernel_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/pki"
)

// A TLS server answers the messages that begin with a question mark.
var (
	request, heldRequest = "?" + strings.Repeat("r", 200), strings.Repeat("r", 200)
	ping, keystroke      = "?pings", "k"
)

// listenTLS asks for a client's certificate, as an apiserver does. Its session ticket then follows the
// handshake, and this server holds the ticket back for long enough that the first request overtakes it.
func (r *rig) listenTLS() netip.AddrPort {
	r.t.Helper()
	address, pair := r.server.AddrPort(lab.IPv4, 6443), pki.NewCA("server")
	certificate, err := tls.X509KeyPair(pair.CertPEM(), pair.KeyPEM())
	r.must(err)
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert}
	config.VerifyConnection = func(tls.ConnectionState) error { time.Sleep(20 * time.Millisecond); return nil }
	var listener net.Listener
	r.server.Do(func() { listener, err = tls.Listen("tcp4", address.String(), config) })
	r.must(err)
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				message := make([]byte, 1<<10)
				for _, err := conn.Read(message); err == nil; _, err = conn.Read(message) {
					if message[0] == '?' {
						_, _ = conn.Write([]byte("!")) // the client notices if this fails
					}
				}
			}()
		}
	}()
	return address
}

// converse dials the Service address, and sends the messages. It returns the socket's cookie.
func (r *rig) converse(config *tls.Config, messages ...string) uint64 {
	r.t.Helper()
	fd := r.socket()
	r.must(connect(fd, service4))
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	r.must(err)
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	r.must(err)
	file := os.NewFile(uintptr(copied), "socket")
	defer file.Close()
	plain, err := net.FileConn(file)
	r.must(err)
	r.t.Cleanup(func() { plain.Close() })
	r.must(plain.SetDeadline(time.Now().Add(soon)))
	config.InsecureSkipVerify = true
	conn := tls.Client(plain, config)
	for _, message := range messages {
		_, err = io.WriteString(conn, message)
		r.must(err)
		if message[0] == '?' {
			_, err = conn.Read(make([]byte, 1))
			r.must(err)
		}
	}
	return cookie
}

func TestOnlyStreamsAreSpared(t *testing.T) {
	offer := func(protocols ...string) *tls.Config { return &tls.Config{NextProtos: protocols} }
	wantTicket := func() *tls.Config { return &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(1)} }
	clients := []struct {
		name     string
		config   *tls.Config
		messages []string
		want     maps.Traffic
	}{
		{"HTTP/2", offer("h2", "http/1.1"), []string{request, ping}, maps.Requests},
		{"HTTP/2 as a second choice", offer("http/1.1", "h2"), []string{request, ping}, maps.Requests},
		{"a pooled connection", offer("http/1.1"), []string{request, request, request}, maps.Requests},
		{"a first request that waits", offer(), []string{heldRequest}, maps.Waiting},
		{"a first request that has had only a ticket", wantTicket(), []string{heldRequest}, maps.Waiting},
		{"a later request that waits", offer(), []string{request, heldRequest}, maps.Waiting},
		{"a silent stream", offer(), []string{request}, maps.Stream},
		{"a silent stream with a ticket", wantTicket(), []string{request}, maps.Stream},
		{"a silent stream in TLS 1.2", &tls.Config{MaxVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}, []string{request}, maps.Stream},
		{"a stream with a keystroke on its way", offer(), []string{request, keystroke}, maps.Stream},
		{"a stream that has pinged, and then uploads", offer("http/1.1"), []string{request, ping, request, request, heldRequest}, maps.Stream},
	}
	r := newRig(t)
	server := r.listenTLS()
	r.routeHealthy(server)
	var cookies []uint64
	for _, client := range clients {
		cookies = append(cookies, r.converse(client.config, client.messages...))
	}
	wantTraffic := func(i int) error { return equal(clients[i].name, r.pins.Maps().TrafficOf(cookies[i]), clients[i].want) }
	for i := range clients {
		r.Eventually(soon, func() error { return wantTraffic(i) }) // an answer shows when it is acknowledged
	}
	r.Consistently(300*time.Millisecond, func() error { return wantTraffic(4) })
	wantCuts := func(cuts []sockets.Cut, err error, want map[sockets.Method]int) {
		t.Helper()
		got := map[sockets.Method]int{}
		for _, cut := range cuts {
			got[cut.Method]++
		}
		r.must(err)
		r.must(equal("cuts", fmt.Sprint(got), fmt.Sprint(want)))
	}

	t.Log("a move by choice, as for balance, takes none that could be a stream")
	moves, err := r.sockets().Move(t.Context(), sockets.To(server), whenIdle())
	wantCuts(moves.Cuts, err, map[sockets.Method]int{sockets.WhenQuiet: 3})
	r.must(equal("the move has finished", moves.Finished, true))

	t.Log("an eviction also takes those that wait for a response")
	cuts, err := r.sockets().Reset(sockets.To(server).ExceptStreams())
	wantCuts(cuts, err, map[sockets.Method]int{sockets.ByReset: 3, sockets.SkippedStream: 5})

	t.Log("the drain of a server that is stopping leaves the streams too")
	cuts, err = drain(t.Context(), r.sockets(), sockets.To(server).ExceptStreams(), 0, time.Now().Add(soon))
	wantCuts(cuts, err, map[sockets.Method]int{sockets.SkippedStream: 5})

	t.Log("a full eviction takes the streams, which leave nothing in the map")
	r.wantCuts(server, 5, sockets.ByReset)
	r.must(equal("the map", strings.TrimSpace(string(r.dump("apivip_streams"))), "[]"))
}

func TestSteeringNeedsNoEgressHook(t *testing.T) {
	r := newBareRig(t)
	other, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupSKB, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()}})
	r.must(err)
	defer other.Close()
	cgroup, err := os.Open(r.node.Cgroup)
	r.must(err)
	defer cgroup.Close()
	// With no flags, the attachment is exclusive.
	r.must(link.RawAttachProgram(link.RawAttachProgramOptions{Target: int(cgroup.Fd()), Program: other, Attach: ebpf.AttachCGroupInetEgress}))

	r.install()

	r.wantSpread(r.node.Dial(service4, 3), r.v4...)
	r.must(equal("the hook is reported as taken", r.pins.EgressErr() != nil, true))
	r.must(link.RawDetachProgram(link.RawDetachProgramOptions{Target: int(cgroup.Fd()), Program: other, Attach: ebpf.AttachCGroupInetEgress}))
	r.attach()
	r.must(r.pins.EgressErr())
}
