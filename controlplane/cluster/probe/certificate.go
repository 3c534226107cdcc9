package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A held connection outlives the certificate that it was made with, so it can pass
// while every new client is turned away.

const (
	// The period is counted in requests, so that the check costs a fixed share of the request budget.
	freshConnectionEvery = 15
	freshTimeout         = 5 * time.Second
)

// recheckCertificate runs after each response on a held connection. Now and then it checks the
// server's certificate on a new connection.
func (p *Prober) recheckCertificate(ctx context.Context, backend netip.AddrPort, h *held, state *tls.ConnectionState) {
	expired := time.Now().After(state.PeerCertificates[0].NotAfter)
	if due := h.answers.Add(1)%freshConnectionEvery == 0; !due && !expired || h.rechecking.Swap(true) {
		return
	}
	go func(ctx context.Context) {
		defer h.rechecking.Store(false)
		switch err := p.askAfresh(ctx, backend); {
		case badCertificate(err):
			p.recheckOthers(ctx, backend)
			p.reconnect(backend, h)
		case expired && err == nil: // it has been renewed
			p.reconnect(backend, h)
		}
	}(context.WithoutCancel(ctx))
}

// badCertificate ignores other errors. They may come from overload, which the held connection shows more reliably.
func badCertificate(err error) bool { return errors.As(err, new(*tls.CertificateVerificationError)) }

// recheckOthers checks the other backends before the suspect is judged. If this node's clock or
// CA is at fault, their older connections would still pass, and the suspect alone would be blamed.
func (p *Prober) recheckOthers(ctx context.Context, suspect netip.AddrPort) {
	p.mu.Lock()
	all := maps.Clone(p.held)
	p.mu.Unlock()
	var checks sync.WaitGroup
	for backend, h := range all {
		checks.Go(func() {
			if backend != suspect && h.quiet() != 0 && badCertificate(p.askAfresh(ctx, backend)) {
				p.reconnect(backend, h)
			}
		})
	}
	checks.Wait()
}

// askAfresh makes a whole request on a new connection, because an apiserver logs a handshake that has no request.
func (p *Prober) askAfresh(ctx context.Context, backend netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, freshTimeout)
	defer cancel()
	transport := p.dialer.Transport(backend)
	defer transport.Close()
	response, err := ask(ctx, transport, backend, model.Readyz)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, maxBody))
	return err
}

// reconnect asks for an early probe on a new connection, which sees what a new client would see.
func (p *Prober) reconnect(backend netip.AddrPort, h *held) {
	h.transport.Renew()
	p.send(model.Hinted{Backend: backend, Sign: model.Disturbed})
}
