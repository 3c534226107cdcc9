package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/apivip/apivip/controlplane/api/node"
	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/probe"
	"github.com/apivip/apivip/controlplane/model"
)

// answer is the outcome of probing one address.
type answer struct {
	address netip.AddrPort
	result  model.Result
	cause   model.ProbeCause
	detail  string

	certificate    *x509.Certificate // nil unless it is the cluster's
	certificateErr error
}

func (a answer) passed() bool { return a.result == model.Passed }

// probeAll asks for /readyz, or only dials if there are no credentials.
func probeAll(ctx context.Context, dialer client.Dialer, addresses []netip.AddrPort) []answer {
	prober := probe.New(dialer, func(model.Event) {})
	defer prober.Keep(nil)
	addresses = node.Distinct(addresses)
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
			a.result, a.cause, a.detail = probed.Result, probed.Cause, probed.Detail
			if err != nil {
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
	case a.cause == model.TimedOut:
		return "is silent"
	case a.result == model.Unanswered:
		return "cannot be reached (" + a.detail + ")"
	case a.badCertificate():
		return "shows a bad certificate"
	}
	return "is not ready (" + a.detail + ")"
}

func (a answer) badCertificate() bool {
	return errors.As(a.certificateErr, new(*tls.CertificateVerificationError))
}
