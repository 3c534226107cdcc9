package kube

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	"k8s.io/client-go/transport"
)

const (
	dialTimeout      = 2 * time.Second
	handshakeTimeout = 10 * time.Second
)

// Dialer makes the agent's own connections.
type Dialer struct {
	Credentials *Credentials
	// Bypass takes a dial past our own hook. It is nil where there is no hook.
	Bypass func(network, address string, conn syscall.RawConn) error
}

// DialError says that no TCP connection came about.
type DialError struct{ Err error }

func (e DialError) Error() string { return e.Err.Error() }
func (e DialError) Unwrap() error { return e.Err }

// Dial opens a TCP connection straight to a backend.
func (d Dialer) Dial(ctx context.Context, backend netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{Control: d.Bypass}
	conn, err := dialer.DialContext(ctx, "tcp", backend.String())
	if err != nil {
		return nil, DialError{err}
	}
	return conn, nil
}

// Transport holds a connection to one backend and sends every request there.
// No credential leaves before the backend has shown the cluster's certificate.
type Transport struct {
	credentials *Credentials
	base        *http.Transport
}

// Transport returns a transport to a backend. If wrap is not nil, it gets each
// TCP connection before TLS does.
func (d Dialer) Transport(backend netip.AddrPort, wrap func(net.Conn) net.Conn) *Transport {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		conn, err := d.Dial(dialCtx, backend)
		if err != nil {
			return nil, err
		}
		if wrap != nil {
			conn = wrap(conn)
		}
		return d.handshake(ctx, conn)
	}
	return &Transport{credentials: d.Credentials, base: &http.Transport{
		DialTLSContext:     dial,
		ForceAttemptHTTP2:  true,
		DisableCompression: true,
		HTTP2:              &http.HTTP2Config{SendPingTimeout: time.Minute},
	}}
}

func (d Dialer) handshake(ctx context.Context, conn net.Conn) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Client(conn, d.Credentials.identity(freshForHandshake).tls)
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secure, nil
}

// RoundTrip sends a request with the credentials.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		return nil, fmt.Errorf("not following the server to %q, which is not https", request.URL.Redacted())
	}
	used := t.credentials.identity(freshForRequest)
	authenticated, err := transport.HTTPWrappersForConfig(used.transport, t.base)
	if err != nil {
		return nil, err
	}
	response, err := authenticated.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		// The files may hold newer credentials, and a newer certificate takes a
		// new connection.
		t.credentials.identity(freshForHandshake)
		response.Body.Close()
		response.Body = http.NoBody
		t.base.CloseIdleConnections()
	}
	return response, err
}

// Close closes the connection, as soon as no request is on it.
func (t *Transport) Close() { t.base.CloseIdleConnections() }
