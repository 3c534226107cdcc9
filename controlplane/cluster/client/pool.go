package client

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"time"

	"k8s.io/client-go/transport"

	"github.com/apivip/apivip/controlplane/model"
)

// A pool is connections to one backend that are closed together. net/http can
// close only those that are idle at the moment, and an HTTP/2 one is not yet
// idle when its last request returns.
type pool struct {
	base     *http.Transport
	close    func() // never blocks
	requests int    // in flight
}

func newPool(d Dialer, backend netip.AddrPort, wrap func(net.Conn) net.Conn) *pool {
	over, end := context.WithCancel(context.Background())
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := d.connect(ctx, backend, func(conn net.Conn) net.Conn {
			if wrap != nil {
				conn = wrap(conn)
			}
			return pooled{conn, context.AfterFunc(over, func() { conn.Close() })}
		})
		if err != nil {
			return nil, err
		}
		return conn, nil
	}
	base := &http.Transport{DialTLSContext: dial, ForceAttemptHTTP2: true, DisableCompression: true}
	base.HTTP2 = &http.HTTP2Config{SendPingTimeout: time.Minute}
	if wrap != nil { // the prober sees for itself whether a ping is answered, and leaves the rest to the core
		base.HTTP2 = &http.HTTP2Config{SendPingTimeout: model.PingPeriod, PingTimeout: time.Hour}
	}
	return &pool{close: end, base: base}
}

func (p *pool) send(request *http.Request, as *identity) (*http.Response, error) {
	authenticated, err := transport.HTTPWrappersForConfig(as.transport, limitResponses{p.base, agentResponseLimit})
	if err != nil {
		return nil, err
	}
	return authenticated.RoundTrip(request)
}

// pooled is a connection that its pool forgets once it is closed.
type pooled struct {
	net.Conn
	forget func() bool
}

func (c pooled) Close() error {
	c.forget()
	return c.Conn.Close()
}
