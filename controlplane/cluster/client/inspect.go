package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
)

// Certificate returns the client's, or nil if the credentials are of another kind.
func (c *Credentials) Certificate() *x509.Certificate {
	files := c.identity(freshForRequest).transport.TLS
	pair, _ := tls.X509KeyPair(files.CertData, files.KeyData) // a bad pair was refused when it was read
	return pair.Leaf
}

// Certificate returns the one that a backend shows, if it is the cluster's.
func (d Dialer) Certificate(ctx context.Context, backend netip.AddrPort) (*x509.Certificate, error) {
	conn, err := d.connect(ctx, backend, func(conn net.Conn) net.Conn { return conn })
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}

// CA returns the cluster's, in PEM.
func (c *Credentials) CA() []byte { return c.identity(freshForRequest).transport.TLS.CAData }

// Chain returns the certificates that an address shows when it is asked for a name.
func (d Dialer) Chain(ctx context.Context, address netip.AddrPort, name string) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// Nothing is sent, and the caller verifies them. A handshake that failed would be in the server's log.
	settings := &tls.Config{ServerName: name, InsecureSkipVerify: true, MinVersion: tls.VersionTLS12} //nolint:gosec // see above
	conn, err := d.handshake(ctx, address, settings, func(conn net.Conn) net.Conn { return conn })
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates, nil
}
