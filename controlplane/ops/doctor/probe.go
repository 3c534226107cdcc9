package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/probe"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
)

// answer is what came of one probe.
type answer struct {
	address netip.AddrPort
	result  model.Result
	detail  string

	certificate    *x509.Certificate // only if it is the cluster's
	certificateErr error
}

func (a answer) passed() bool { return a.result == model.Passed }

func resolve(ctx context.Context, seeds []config.Seed) (names map[string][]netip.Addr, failed []unresolved) {
	ctx, cancel := context.WithTimeout(ctx, quickLimit)
	defer cancel()
	var (
		all  sync.WaitGroup
		ips  = make([][]netip.Addr, len(seeds))
		errs = make([]error, len(seeds))
	)
	for i, seed := range seeds {
		if !seedAddress(seed).IsValid() {
			all.Go(func() { ips[i], errs[i] = net.DefaultResolver.LookupNetIP(ctx, "ip", seed.Host) })
		}
	}
	all.Wait()
	names = map[string][]netip.Addr{}
	for i, seed := range seeds {
		if names[seed.Host] = ips[i]; errs[i] != nil {
			failed = append(failed, unresolved{seed, errs[i]})
		}
	}
	return names, failed
}

// probeAll asks for /readyz, or only dials if there are no credentials.
func probeAll(ctx context.Context, dialer client.Dialer, addresses []netip.AddrPort) []answer {
	prober := probe.New(dialer, func(model.Event) {})
	defer prober.Keep(nil)
	addresses = distinct(addresses)
	answers := make([]answer, len(addresses))

	var all sync.WaitGroup
	for i, address := range addresses {
		a := &answers[i]
		a.address = address
		question := model.Probe{Backend: address, Check: model.Dial, Timeout: quickLimit}
		if dialer.Credentials != nil {
			question.Check, question.Timeout = model.Readyz, stepLimit
			all.Go(func() {
				a.certificate, a.certificateErr = within(ctx, stepLimit, func(ctx context.Context) (*x509.Certificate, error) {
					return dialer.Certificate(ctx, address)
				})
			})
		}
		all.Go(func() {
			probed, err := within(ctx, question.Timeout, func(ctx context.Context) (model.Probed, error) { return prober.Run(ctx, question), nil })
			if a.result, a.detail = probed.Result, probed.Detail; err != nil {
				a.result, a.detail = model.Inconclusive, fmt.Sprintf("%v from the credential plugin", err)
			}
		})
	}
	all.Wait()
	return answers
}

// trouble completes a sentence that starts with the address.
func (a answer) trouble() string {
	switch {
	case a.result == model.Refused:
		return "refuses connections"
	case a.result == model.Unanswered && strings.HasSuffix(a.detail, "timeout"):
		return "is silent"
	case a.result == model.Unanswered:
		return "cannot be reached (" + a.detail[strings.LastIndex(a.detail, ": ")+2:] + ")"
	case a.badCertificate():
		return "shows a bad certificate"
	}
	return "is not ready (" + a.detail + ")"
}

func (a answer) badCertificate() bool {
	return errors.As(a.certificateErr, new(*tls.CertificateVerificationError))
}
