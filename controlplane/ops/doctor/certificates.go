package doctor

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// expiry warns in the last twentieth of a certificate's life, and at most 30 days ahead.
// kubelet renews its own certificate earlier than that, however short its life is.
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
			if level, when := expiry(a.certificate, f.now); level != OK {
				r.find(problem.CertificateExpiry.At(level).About(a.address), fmt.Sprintf("the certificate of %s %s", f.describe(a.address), when))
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
	need := func(vip netip.AddrPort, unnamed problem.Problem, role string) {
		var lacking []string
		for _, a := range good {
			if a.certificate.VerifyHostname(vip.Addr().String()) != nil {
				lacking = append(lacking, f.describe(a.address))
			}
		}
		if len(lacking) > 0 {
			r.find(unnamed.About(vip.Addr()), fmt.Sprintf("%s, %s, is not in the certificate of %s", vip.Addr(), role, some(lacking)))
		} else if !slices.Contains(names, vip.Addr().String()) {
			names = append(names, vip.Addr().String())
		}
	}
	for _, vip := range f.serviceAddresses() {
		need(vip, problem.CertificateName, "the Service address")
	}
	for _, vip := range f.Config.Settings.ExtraVIPs {
		need(vip, problem.ExtraVIPUnnamed, "an extra VIP")
	}
	if vip, k := f.kubeletVIP(), f.identity.kubelet; vip.Addr().IsLoopback() && vip == addressOf(k.Cluster.Server) && k.Cluster.TLSServerName == "" {
		need(vip, problem.LoopbackUnnamed, "the server in "+k.Path)
	}
	r.say("%d from the cluster's CA, for %s", len(good), some(names))
	if len(f.serviceAddresses()) == 0 {
		r.skip("the Service address is not known")
	}
}

func findBadCertificate(f *facts, r *checkResult, a answer) {
	found, message := describeBadCertificate(f, a)
	// An address that is only remembered may have gone to someone else.
	if f.cluster.api.via.IsValid() && !slices.Contains(f.cluster.api.listed, a.address) && !slices.Contains(f.cluster.seeds, a.address) {
		found = problem.UnlessGone(found)
	}
	r.find(found.About(a.address), message)
}

func describeBadCertificate(f *facts, a answer) (problem.Problem, string) {
	name := f.describe(a.address)
	if err, ok := errors.AsType[x509.CertificateInvalidError](a.certificateErr); ok && err.Reason == x509.Expired {
		return problem.CertificateExpiry, fmt.Sprintf("the certificate of %s or of its CA is expired or not yet valid: %s", name, err.Detail)
	}
	if err, ok := errors.AsType[x509.HostnameError](a.certificateErr); ok {
		return problem.CertificateName, fmt.Sprintf("the name %s is not in the certificate of %s, which is for [%.200s]. It gets no traffic and no credentials",
			client.ServerName, name, some(err.Certificate.DNSNames))
	}
	return problem.CertificateForeign, fmt.Sprintf("the certificate of %s is not from the CA in %s. It gets no traffic and no credentials", name, f.identity.origin)
}
