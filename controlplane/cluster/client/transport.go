package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"time"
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
	// Doubted reports whether a worker could have chosen an address. It is nil where none could.
	Doubted func(netip.Addr) bool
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
	dialer  Dialer
	backend netip.AddrPort
	wrap    func(net.Conn) net.Conn

	mu     sync.Mutex // guards what follows, and the requests of each pool
	pool   *pool      // takes new requests; nil until there is one
	closed bool
}

// Transport returns a transport to a backend. If wrap is not nil, it gets each
// TCP connection before TLS does.
func (d Dialer) Transport(backend netip.AddrPort, wrap func(net.Conn) net.Conn) *Transport {
	return &Transport{dialer: d, backend: backend, wrap: wrap}
}

// connect returns a connection to a server that has a certificate from the cluster's CA,
// for one of the names that it may be known by. A server may pick its certificate by the
// name that is asked for, so each takes a handshake of its own.
func (d Dialer) connect(ctx context.Context, backend netip.AddrPort, wrap func(net.Conn) net.Conn) (*tls.Conn, error) {
	names, first := d.Credentials.identity(freshForHandshake).tls, int(d.Credentials.lastName.Load())
	var refusal error
	for i := range len(names) {
		name := (first + i) % len(names)
		if !mayName(names[name].ServerName, backend) {
			continue
		}
		settings := names[name]
		if d.Doubted != nil && d.Doubted(backend.Addr()) {
			settings = settings.Clone()
			settings.VerifyConnection = func(state tls.ConnectionState) error { return refuseKubelets(state.PeerCertificates) }
		}
		conn, err := d.handshake(ctx, backend, settings, wrap)
		if err == nil {
			d.Credentials.lastName.Store(int32(name))
			return conn, nil
		}
		if !IsForeign(err) || errors.Is(err, errKubeletCertificate) {
			return nil, err
		}
		if refusal == nil || name == 0 {
			refusal = err
		}
	}
	return nil, refusal
}

// mayName keeps a name for loopback to this machine. Other machines' kubelets may have it too.
func mayName(name string, backend netip.AddrPort) bool {
	ip, _ := netip.ParseAddr(name)
	return backend.Addr().IsLoopback() || name != "localhost" && !ip.IsLoopback()
}

// IsForeign reports whether a server showed a certificate that is not the cluster's. An
// expired one does not count: that may be this node's clock.
func IsForeign(err error) bool {
	return errors.As(err, new(x509.UnknownAuthorityError)) || errors.As(err, new(x509.HostnameError)) || errors.Is(err, errKubeletCertificate)
}

func (d Dialer) handshake(ctx context.Context, backend netip.AddrPort, settings *tls.Config, wrap func(net.Conn) net.Conn) (*tls.Conn, error) {
	dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := d.Dial(dialCtx, backend)
	if err != nil {
		return nil, err
	}
	ctx, cancel = context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Client(wrap(conn), settings)
	if err := secure.HandshakeContext(ctx); err != nil {
		secure.NetConn().Close()
		return nil, err
	}
	return secure, nil
}

// RoundTrip sends a request with the credentials.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		return nil, fmt.Errorf("not sending credentials to %q, which is not https", request.URL.Redacted())
	}
	used := t.dialer.Credentials.identity(freshForRequest)
	pool := t.enter()
	response, err := pool.send(request, used)
	if err != nil {
		t.leave(pool)
		return nil, err
	}
	if response.StatusCode == http.StatusUnauthorized {
		// The files may hold newer credentials, and a newer certificate takes a
		// new connection, even while a watch keeps the old one.
		t.dialer.Credentials.identity(freshForHandshake)
		t.retire(pool)
	}
	response.Body = body{response.Body, sync.OnceFunc(func() { t.leave(pool) })}
	return response, nil
}

// body ends its request when it is closed.
type body struct {
	io.ReadCloser
	leave func()
}

func (b body) Close() error {
	defer b.leave()
	return b.ReadCloser.Close()
}

// Close closes the connection, as soon as no request is on it.
func (t *Transport) Close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.Renew()
}

// Renew makes the next request open a new connection.
func (t *Transport) Renew() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pool != nil && t.pool.requests == 0 {
		t.pool.close()
	}
	t.pool = nil
}

func (t *Transport) enter() *pool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.pool
	if p == nil {
		p = newPool(t.dialer, t.backend, t.wrap)
	}
	if !t.closed {
		t.pool = p
	}
	p.requests++
	return p
}

func (t *Transport) retire(p *pool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pool == p {
		t.pool = nil
	}
}

func (t *Transport) leave(p *pool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.requests--; p.requests == 0 && t.pool != p {
		p.close()
	}
}
