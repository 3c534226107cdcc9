// Package pki makes the lab's certificates. Its inputs are the lab's own and
// crypto/rand does not fail, so an error here is a bug, and panics.
package pki

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/netip"
	"slices"
	"time"
)

// Pair is a certificate and its key.
type Pair struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// Subject is whom a certificate is for. With Names or Addrs it is good for a
// server, and it is always good for a client.
type Subject struct {
	Name   string
	Groups []string
	Names  []string
	Addrs  []netip.Addr
	Until  time.Time // a year from now, if zero
}

// NewCA makes a self-signed authority.
func NewCA(name string) Pair {
	return sign(nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	})
}

// Issue makes a pair that p, an authority, vouches for.
func (p Pair) Issue(subject Subject) Pair {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: subject.Name, Organization: subject.Groups},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		DNSNames:    subject.Names,
		NotAfter:    subject.Until,
	}
	for _, addr := range subject.Addrs {
		template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
	}
	if len(subject.Names)+len(subject.Addrs) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	return sign(&p, template)
}

func sign(issuer *Pair, template *x509.Certificate) Pair {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if issuer == nil {
		issuer = &Pair{template, key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), cmp.Or(template.NotAfter, time.Now().AddDate(1, 0, 0))
	der := must(x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key))
	return Pair{must(x509.ParseCertificate(der)), key}
}

// CertPEM returns the certificate.
func (p Pair) CertPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.cert.Raw})
}

// KeyPEM returns the private key.
func (p Pair) KeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(p.key))})
}

// PublicKeyPEM returns the public key.
func (p Pair) PublicKeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: p.cert.RawSubjectPublicKeyInfo})
}

// PEM returns the certificate and its key, for one file, so that a reader never sees a mismatch while
// they are being replaced.
func (p Pair) PEM() []byte { return slices.Concat(p.CertPEM(), p.KeyPEM()) }

// ClientTLS presents p to servers that one of the authorities vouches for.
func (p Pair) ClientTLS(authorities ...Pair) *tls.Config {
	roots := x509.NewCertPool()
	for _, authority := range authorities {
		roots.AddCert(authority.cert)
	}
	return &tls.Config{
		RootCAs: roots,
		// Even to a server that says it would not accept it, as client-go does.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &tls.Certificate{Certificate: [][]byte{p.cert.Raw}, PrivateKey: p.key}, nil
		},
	}
}

// Bundle returns the certificates of several authorities.
func Bundle(authorities ...Pair) (bundle []byte) {
	for _, authority := range authorities {
		bundle = append(bundle, authority.CertPEM()...)
	}
	return bundle
}

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}
