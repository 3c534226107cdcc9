package doctor

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

const reissue = "add it to the apiserver's certificate (certSANs for kubeadm, tls-san for k3s and RKE2)"

// expiry warns in the last twentieth of a certificate's life. kubelet has
// renewed its own by then, however short that life is.
func expiry(c *x509.Certificate, now time.Time) (Level, string) {
	switch left := c.NotAfter.Sub(now); {
	case now.Before(c.NotBefore):
		return Error, "is not valid before " + c.NotBefore.Format(time.RFC3339)
	case left < 0:
		return Error, "expired at " + c.NotAfter.Format(time.RFC3339)
	case left < min(c.NotAfter.Sub(c.NotBefore)/20, 30*24*time.Hour):
		return Warning, "expires at " + c.NotAfter.Format(time.RFC3339)
	}
	return OK, ""
}

func checkCertificates(f *facts, r *checkResult) {
	if f.identity.credentials == nil {
		r.skip("they need the cluster's CA, which comes with credentials")
		return
	}
	var good []answer
	bad := 0
	for _, a := range slices.Concat(f.cluster.backends, f.cluster.fallbacks) {
		if a.badCertificate() {
			bad++
			findBadCertificate(f, r, a)
		} else if _, isBackend := f.cluster.answerOf(a.address); isBackend && a.certificate != nil {
			good = append(good, a)
			if level, problem := expiry(a.certificate, f.now); level != OK {
				findExpiry(f, r, a, level, problem, "")
			}
		}
	}
	if bad > 0 {
		r.say("%d refused", bad)
	}
	if len(good) == 0 {
		r.skip("no backend showed a certificate from the cluster's CA")
		return
	}

	names := []string{client.ServerName}
	need := func(vip netip.AddrPort, level Level, role, remedy string) {
		var lacking []string
		for _, a := range good {
			if a.certificate.VerifyHostname(vip.Addr().String()) != nil {
				lacking = append(lacking, f.describe(a.address))
			}
		}
		if len(lacking) > 0 {
			r.find(level, certificateName, vip.Addr().String(), fmt.Sprintf("%s, %s, is not in the certificate of %s", vip.Addr(), role, some(lacking)), remedy)
		} else if !slices.Contains(names, vip.Addr().String()) {
			names = append(names, vip.Addr().String())
		}
	}
	for _, vip := range f.service() {
		need(vip, Error, "the Service address", reissue)
	}
	for _, vip := range f.config.Settings.ExtraVIPs {
		need(vip, Warning, "an extra VIP", reissue+", unless its clients dial a DNS name that is there, or set tls-server-name: kubernetes")
	}
	if vip, k := f.kubeletVIP(), f.identity.kubelet; vip.Addr().IsLoopback() && vip == addressOf(k.server) && k.serverName == "" {
		need(vip, Error, "the server in "+k.path, "add tls-server-name: kubernetes to that file, and restart kubelet")
	}
	r.say("%d from the cluster's CA, for %s", len(good), some(names))
	if len(f.service()) == 0 {
		r.skip("the Service address is not known")
	}
}

func findBadCertificate(f *facts, r *checkResult, a answer) {
	subject, name := a.address.String(), f.describe(a.address)
	// An address that is only remembered may have gone to someone else.
	level, gone := Error, ""
	if f.cluster.api.via.IsValid() && !slices.Contains(f.cluster.api.listed, a.address) && !slices.Contains(f.cluster.seeds, a.address) {
		level, gone = Warning, fmt.Sprintf("if the address is no longer this cluster's, `apivip forget %s`; otherwise ", a.address)
	}
	if err, ok := errors.AsType[x509.CertificateInvalidError](a.certificateErr); ok && err.Reason == x509.Expired {
		findExpiry(f, r, a, level, "or of its CA is expired or not yet valid: "+err.Detail, gone)
	} else if err, ok := errors.AsType[x509.HostnameError](a.certificateErr); ok {
		r.find(level, certificateName, subject,
			fmt.Sprintf("the name %s is not in the certificate of %s, which is for [%.200s]. It gets no traffic and no credentials",
				client.ServerName, name, some(err.Certificate.DNSNames)), gone+reissue)
	} else {
		r.find(level, certificateForeign, subject,
			fmt.Sprintf("the certificate of %s is not from the CA in %s. It gets no traffic and no credentials", name, f.identity.origin),
			gone+"check that the address is this cluster's, that no proxy on the way terminates TLS, and that the CA is the current one")
	}
}

func findExpiry(f *facts, r *checkResult, a answer, level Level, problem, gone string) {
	r.find(level, certificateExpiry, a.address.String(), fmt.Sprintf("the certificate of %s %s", f.describe(a.address), problem),
		gone+"check this node's clock, then renew it on that machine: `kubeadm certs renew apiserver`")
}
