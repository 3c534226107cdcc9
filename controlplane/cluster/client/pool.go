package client

import (
	"context"
	"net"
	"net/http"

	"k8s.io/client-go/transport"
)

// A pool is a set of connections to one backend that are closed together, once their last
// request has ended. http.Transport can close only the connections that are idle, and an
// HTTP/2 connection is not yet idle when its last request returns.
//
// http.ClientConn counts requests itself, but it does not repeat a request that met a
// closing connection, and it abandons a slow handshake when one request times out.
type pool struct {
	base     *http.Transport
	close    func() // never blocks
	requests int    // in flight
}

func (t *Transport) newPool() *pool {
	over, end := context.WithCancel(context.Background())
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := t.dialer.connect(ctx, t.backend, func(tcp net.Conn) net.Conn {
			conn := t.wrap(tcp)
			return pooled{conn, context.AfterFunc(over, func() { conn.Close() })}
		})
		if err != nil {
			return nil, err
		}
		return conn, nil
	}
	return &pool{close: end, base: &http.Transport{DialTLSContext: dial, ForceAttemptHTTP2: true, DisableCompression: true, HTTP2: &t.pings}}
}

func (p *pool) send(request *http.Request, as *transport.Config) (*http.Response, error) {
	authenticated, err := transport.HTTPWrappersForConfig(as, limitResponses(p.base, agentResponseLimit))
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
