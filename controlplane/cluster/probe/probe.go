// Package probe runs the core's health checks against backends. It holds one
// connection open to each, so that it notices a fault between two checks.
package probe

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

var paths = map[model.Check]string{
	// /readyz runs two etcd checks of 2 s each, one after the other. The remaining
	// check, etcd-readiness, gives the same answer in half the time.
	model.Readyz: "/readyz?exclude=etcd",
	// A GET with no resourceVersion is read from etcd, never from the cache.
	model.Quorum:   "/api/v1/namespaces/default/services/kubernetes",
	model.Requests: "/debug/api_priority_and_fairness/dump_requests",
}

// maxBody is room for a /readyz that lists all of its checks.
const maxBody = 32 << 10

// Prober runs probes. It is safe for concurrent use.
type Prober struct {
	dialer client.Dialer
	send   func(model.Event)

	mu   sync.Mutex // guards held
	held map[netip.AddrPort]*held
}

// New returns a prober that sends a hint when a held connection is disturbed.
func New(dialer client.Dialer, send func(model.Event)) *Prober {
	return &Prober{dialer: dialer, send: send, held: map[netip.AddrPort]*held{}}
}

// Run runs one probe to its end.
func (p *Prober) Run(ctx context.Context, probe model.Probe) model.Probed {
	timed, cancel := context.WithTimeout(ctx, probe.Timeout)
	defer cancel()
	began := time.Now()

	var probed model.Probed
	switch probe.Asks() {
	case model.Dial:
		probed = p.dial(ctx, probe)
	case model.Loss:
		probed.Result = p.sample(timed, probe.Backend)
	case model.Handshake:
		_, err := p.dialer.Certificate(timed, probe.Backend)
		probed = classifyError(err, probe)
	case model.Balancer: // any certificate counts as an answer, and no credentials are sent
		_, err := p.dialer.Chain(timed, probe.Backend, probe.Name)
		probed = classifyError(err, probe)
	default:
		probed = p.get(timed, probe)
	}
	probed.Probe, probed.Took = probe, time.Since(began)
	return probed
}

func (p *Prober) get(ctx context.Context, probe model.Probe) model.Probed {
	held := p.heldTo(probe.Backend)
	held.asking.Add(1)
	defer held.asking.Add(-1)

	response, err := ask(ctx, held.transport, probe.Backend, probe.Check)
	if err != nil {
		return classifyError(err, probe)
	}
	defer response.Body.Close()
	if probe.Check == model.Requests {
		return readSample(response)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBody))
	// With HTTP/1.1 a timeout closes the connection, and a hung server may then still finish its response.
	err = cmp.Or(err, ctx.Err())
	if err != nil {
		return classifyError(err, probe)
	}
	p.recheckCertificate(ctx, probe.Backend, held, response.TLS)
	return classifyResponse(response.StatusCode, string(body), probe.Check)
}

func ask(ctx context.Context, transport *client.Transport, backend netip.AddrPort, check model.Check) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+backend.String()+paths[check], nil)
	if err != nil {
		return nil, err
	}
	return transport.RoundTrip(request)
}

func (p *Prober) heldTo(backend netip.AddrPort) *held {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[backend] == nil {
		p.held[backend] = hold(p.dialer, backend, p.send)
	}
	return p.held[backend]
}

// Keep closes the connections to all but these backends.
func (p *Prober) Keep(backends []model.Backend) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for address, held := range p.held {
		if !slices.ContainsFunc(backends, func(b model.Backend) bool { return b.Address == address }) {
			held.transport.Close()
			delete(p.held, address)
		}
	}
}
