package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"

	"k8s.io/client-go/transport"
)

// Certificate returns the client certificate, or nil if the credentials are of another kind.
func (c *Credentials) Certificate() *x509.Certificate {
	files := c.identity(freshForRequest).transport.TLS
	pair, _ := tls.X509KeyPair(files.CertData, files.KeyData) // a bad pair was refused when it was read
	return pair.Leaf
}

// Certificate returns a backend's certificate. It fails if the certificate is not the cluster's.
func (d Dialer) Certificate(ctx context.Context, backend netip.AddrPort) (*x509.Certificate, error) {
	conn, err := d.connect(ctx, backend, unwrapped)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}

// CA returns the cluster's CA certificates, in PEM.
func (c *Credentials) CA() []byte { return c.identity(freshForRequest).transport.TLS.CAData }

// Chain returns the certificates that an address shows when it is asked for a name.
func (d Dialer) Chain(ctx context.Context, address netip.AddrPort, name string) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// No data is sent, and the caller verifies the chain. Verifying it here would fail the
	// handshake, which the server would log.
	settings := &tls.Config{ServerName: name, InsecureSkipVerify: true, MinVersion: tls.VersionTLS12} //nolint:gosec // see above
	conn, err := d.handshake(ctx, address, settings, unwrapped)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates, nil
}

var errUnsent = errors.New("the request was not sent")

// TryPlugin runs the credential plugin, if there is one, and sends nothing.
// client-go does not stop a plugin when the context ends.
func (c *Credentials) TryPlugin(ctx context.Context) error {
	nowhere := roundTripper(func(*http.Request) (*http.Response, error) { return nil, errUnsent })
	signer, err := transport.HTTPWrappersForConfig(c.identity(freshForRequest).transport, nowhere)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+ServerName, nil)
	if err != nil {
		return err
	}
	if _, err := signer.RoundTrip(request); !errors.Is(err, errUnsent) { //nolint:bodyclose // there is never a response
		return err
	}
	return nil
}
