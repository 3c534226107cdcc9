package lab

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
)

// Echo is a server that sends back what it gets, over TCP and UDP.
type Echo struct {
	Address netip.AddrPort

	accepted, open atomic.Int64
	cancel         context.CancelFunc
	serving        sync.WaitGroup
}

// StartEcho serves on an address of the host, which may be a loopback one.
func (h *Host) StartEcho(address netip.AddrPort) *Echo {
	l := h.lab
	l.t.Helper()
	var (
		tcp            *net.TCPListener
		udp            *net.UDPConn
		tcpErr, udpErr error
	)
	h.Do(func() {
		tcp, tcpErr = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		udp, udpErr = net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	})
	l.check(errors.Join(tcpErr, udpErr), "listen on %s", h)

	ctx, cancel := context.WithCancel(context.Background())
	e := &Echo{Address: address, cancel: cancel}
	l.t.Cleanup(e.Close)
	e.serving.Go(func() { e.serveTCP(ctx, tcp) })
	e.serving.Go(func() { serveUDP(udp) })
	e.serving.Go(func() {
		<-ctx.Done()
		tcp.Close()
		udp.Close()
	})
	return e
}

// Accepted counts the TCP connections so far.
func (e *Echo) Accepted() int { return int(e.accepted.Load()) }

// Open counts the TCP connections that have not ended at the server.
func (e *Echo) Open() int { return int(e.open.Load()) }

// Close ends the connections. From then on dials are refused.
func (e *Echo) Close() {
	e.cancel()
	e.serving.Wait()
}

func (e *Echo) serveTCP(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		e.accepted.Add(1)
		e.open.Add(1)
		e.serving.Go(func() {
			defer e.open.Add(-1)
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			_, _ = io.Copy(conn, conn) // how it ended is for the client to tell
		})
	}
}

func serveUDP(conn *net.UDPConn) {
	datagram := make([]byte, 1500)
	for {
		n, sender, err := conn.ReadFromUDPAddrPort(datagram)
		if err != nil {
			return
		}
		_, _ = conn.WriteToUDPAddrPort(datagram[:n], sender) // the sender notices a loss
	}
}
