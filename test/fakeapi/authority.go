// Package fakeapi stands in for an apiserver in unit tests: real TLS and HTTP on
// loopback, with answers that the test chooses. The lab has the real one.
package fakeapi

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

// Token is the bearer token of Authority.Dialer.
const Token = "the-token"

// Authority is the CA of one cluster.
type Authority struct {
	t    testing.TB
	root tls.Certificate
}

// NewAuthority makes a CA.
func NewAuthority(t testing.TB) *Authority {
	a := &Authority{t: t}
	a.root = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "kubernetes"}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	return a
}

// Issue returns a certificate for a server or a client of this name.
func (a *Authority) Issue(name string) tls.Certificate { return a.issue(name, time.Hour) }

// IssueExpired returns a certificate that is no longer valid.
func (a *Authority) IssueExpired(name string) tls.Certificate { return a.issue(name, -time.Hour) }

func (a *Authority) issue(name string, life time.Duration) tls.Certificate {
	names := []string{name}
	if name == client.ServerName { // a real apiserver's has several names, where a kubelet's has one
		names = append(names, "kubernetes.default.svc")
	}
	return a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{"test"}}, DNSNames: names, NotAfter: time.Now().Add(life),
	})
}

func (a *Authority) sign(template *x509.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(a.t, err)
	parent, signer := a.root.Leaf, a.root.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	must(a.t, err)
	leaf, err := x509.ParseCertificate(der)
	must(a.t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// PEM returns the CA's certificate.
func (a *Authority) PEM() string { return encode("CERTIFICATE", a.root.Leaf.Raw) }

// ClientPEM returns a client's certificate and key in one text, as kubelet keeps them.
func (a *Authority) ClientPEM(name string) string {
	certificate := a.Issue(name)
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	must(a.t, err)
	return encode("CERTIFICATE", certificate.Leaf.Raw) + encode("PRIVATE KEY", key)
}

// Dialer returns a dialer that trusts this CA, and sends Token.
func (a *Authority) Dialer() client.Dialer {
	path := filepath.Join(a.t.TempDir(), "kubeconfig")
	content := Kubeconfig("certificate-authority-data: "+base64.StdEncoding.EncodeToString([]byte(a.PEM())), "token: "+Token)
	must(a.t, os.WriteFile(path, []byte(content), 0o600))
	credentials, err := client.LoadCredentials(path, func(error) {})
	must(a.t, err)
	return client.Dialer{Credentials: credentials}
}

// Kubeconfig returns one whose cluster and user have these keys, which commas separate.
func Kubeconfig(cluster, user string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: here
contexts:
- name: here
  context: {cluster: ours, user: agent}
clusters:
- name: ours
  cluster: {server: "https://cp.invalid:6443", %s}
users:
- name: agent
  user: {%s}
`, cluster, user)
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
