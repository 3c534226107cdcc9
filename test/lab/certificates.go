package lab

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/apivip/apivip/test/lab/pki"
)

// An apiserver follows changes to these files.
const (
	servingFile   = "apiserver.pem"
	clientCAsFile = "client-cas.crt"
)

func (cp *ControlPlane) createAuthorities() {
	cp.lab.t.Helper()
	cp.labCA = pki.NewCA("lab")
	cp.admin = cp.labCA.Issue(pki.Subject{Name: "lab", Groups: []string{"system:masters"}})
	cp.setCAs(pki.NewCA("kubernetes"))
	cp.tokenSigner = pki.NewCA("service accounts")
	cp.serviceAccountKey = cp.writeFile("sa.key", cp.tokenSigner.KeyPEM())

	cp.etcdCA = pki.NewCA("etcd-ca")
	client := cp.etcdCA.Issue(pki.Subject{Name: "kube-etcd-healthcheck-client"})
	cp.writeFile("etcd/healthcheck-client.crt", client.CertPEM())
	cp.writeFile("etcd/healthcheck-client.key", client.KeyPEM())
	cp.EtcdPKI = filepath.Dir(cp.writeFile("etcd/ca.crt", cp.etcdCA.CertPEM()))
}

// writeServingCertificate names what kubeadm names, and so not loopback. The
// machine's name comes first: a Client reports it.
func (s *Server) writeServingCertificate() {
	s.lab.t.Helper()
	addrs := []netip.Addr{s.cp.Service().Addr()}
	for _, family := range s.cp.options.Families {
		addrs = append(addrs, s.Addr(family))
	}
	names := []string{s.Name, "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"}
	for _, san := range s.cp.options.SANs {
		if addr, err := netip.ParseAddr(san); err == nil {
			addrs = append(addrs, addr)
		} else {
			names = append(names, san)
		}
	}
	s.writeFile(servingFile, s.cp.cas[0].Issue(pki.Subject{
		Name:  "kube-apiserver",
		Names: names,
		Addrs: addrs,
		Until: s.certifiedUntil,
	}).PEM())
}

// CertifyUntil replaces the running apiserver's certificate with one that expires then.
func (s *Server) CertifyUntil(expiry time.Time) time.Time {
	s.lab.t.Helper()
	s.certifiedUntil = expiry
	s.writeServingCertificate()
	s.APIServer.WaitUntil("on its new certificate", func() error {
		client := s.httpClient(s.cp.admin)
		settings := client.Transport.(*http.Transport).TLSClientConfig
		settings.Time = func() time.Time { return time.Now().Add(-30 * time.Minute) }
		settings.VerifyConnection = func(state tls.ConnectionState) error {
			if shown := state.PeerCertificates[0].NotAfter; shown.Unix() != expiry.Unix() {
				return fmt.Errorf("it shows one that expires at %s", shown)
			}
			return nil
		}
		_, err := get(client, s.url(APIServerPort)+"/version", http.StatusOK)
		return err
	})
	return s.lab.Notef("%s: its certificate expires at %s", s, expiry.Format(time.TimeOnly))
}

func (s *Server) writeClientCAs() {
	s.lab.t.Helper()
	trusted := []pki.Pair{s.cp.labCA}
	if !s.withdrawn {
		trusted = append(trusted, s.cp.cas...)
	}
	s.writeFile(clientCAsFile, pki.Bundle(trusted...))
}

// awaitStatus waits until a running apiserver gives that status to the holder
// of a certificate from ca.
func (s *Server) awaitStatus(ca pki.Pair, status int) {
	s.lab.t.Helper()
	if s.APIServer.Running() {
		client := s.httpClient(ca.Issue(pki.Subject{Name: "lab"}))
		s.APIServer.WaitUntil("on its new list of client CAs", func() error {
			_, err := get(client, s.url(APIServerPort)+"/version", status)
			return err
		})
	}
}

// Withdraw makes the apiserver answer 401 to the cluster's client certificates,
// on the connections that it holds too. Tokens and Admin still work.
func (s *Server) Withdraw() time.Time {
	s.lab.t.Helper()
	return s.setWithdrawn(true, http.StatusUnauthorized)
}

// Reinstate undoes Withdraw.
func (s *Server) Reinstate() time.Time {
	s.lab.t.Helper()
	return s.setWithdrawn(false, http.StatusOK)
}

func (s *Server) setWithdrawn(withdrawn bool, status int) time.Time {
	s.lab.t.Helper()
	s.withdrawn = withdrawn
	began := s.lab.Notef("%s: answers %d to client certificates", s, status)
	s.writeClientCAs()
	s.awaitStatus(s.cp.cas[0], status)
	return began
}

// setCAs changes whom the clients' CA file and the apiservers trust.
func (cp *ControlPlane) setCAs(cas ...pki.Pair) {
	cp.lab.t.Helper()
	cp.mu.Lock()
	cp.cas = cas
	cp.mu.Unlock()
	cp.CAFile = cp.writeFile("ca.crt", pki.Bundle(cas...))
	for _, s := range cp.Servers {
		s.writeClientCAs()
	}
}

// RotateCA adds a new authority beside the old one, and then reissues from it the
// certificates of all kubeconfigs and apiservers. A client that does not read
// its CA file again cannot make a new connection.
func (cp *ControlPlane) RotateCA() {
	cp.lab.t.Helper()
	ca := pki.NewCA(cp.lab.unique("kubernetes"))
	cp.setCAs(slices.Concat([]pki.Pair{ca}, cp.cas)...)
	for _, s := range cp.Servers {
		if !s.withdrawn {
			s.awaitStatus(ca, http.StatusOK)
		}
	}
	for _, k := range cp.kubeconfigs {
		k.write()
	}
	for _, s := range cp.Servers {
		s.writeServingCertificate()
		if s.APIServer.Running() {
			s.APIServer.WaitUntil("on its new certificate", func() error {
				_, err := get(s.httpClient(cp.admin, ca), s.url(APIServerPort)+"/version", http.StatusOK)
				return err
			})
		}
	}
	cp.lab.Notef("the CA has rotated")
}

// RetireOldCAs completes RotateCA: from now on a connection that was made with
// an old client certificate gets 401.
func (cp *ControlPlane) RetireOldCAs() {
	cp.lab.t.Helper()
	old := cp.cas[1:]
	cp.setCAs(cp.cas[0])
	for _, k := range cp.kubeconfigs {
		k.write()
	}
	for _, s := range cp.Servers {
		for _, ca := range old {
			s.awaitStatus(ca, http.StatusUnauthorized)
		}
	}
	cp.lab.Notef("the old CAs are retired")
}
