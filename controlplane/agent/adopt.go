package agent

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/endpoint"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	inspectEvery = 10 * time.Minute // for a certificate that is replaced in place
	inspectRetry = 2 * time.Second
)

// endpoints follows what kubelet and kube-proxy dial, and tells the core what is there.
type endpoints struct {
	agent *agent
	again wakeup

	mu        sync.Mutex // guards what follows, and keeps the events in order
	daemons   map[string]kubelet.Endpoint
	inspected *model.Inspected // nil before the first time
	sent      *model.Inspected
}

func newEndpoints(a *agent) *endpoints {
	return &endpoints{agent: a, again: newWakeup(), daemons: map[string]kubelet.Endpoint{}}
}

// set takes what one of model.Daemons dials.
func (e *endpoints) set(daemon string, dials kubelet.Endpoint) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if before, known := e.daemons[daemon]; !known || before != dials {
		e.daemons[daemon] = dials
		e.again.notify()
	}
}

// dialled also reports whether a daemon has yet to be heard of.
func (e *endpoints) dialled() (all []kubelet.Endpoint, partial bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, daemon := range model.Daemons() {
		if dials := e.daemons[daemon]; dials.Port != 0 {
			all = append(all, dials)
		}
	}
	return all, len(e.daemons) < len(model.Daemons())
}

// question is all that an inspection's result depends on, but for the certificates.
type question struct {
	targets []endpoint.Target
	partial bool
	adopt   bool
}

func (e *endpoints) keep(ctx context.Context, dialer client.Dialer) {
	var (
		inspector = endpoint.Inspector{Dialer: dialer}
		resolver  = endpoint.Addresses{Changed: e.again.notify}
		asked     *question
		inUse     []netip.AddrPort
		due       time.Time
		retry     = client.Backoff(inspectRetry, inspectEvery)
	)
	defer resolver.Stop()
	for ; ctx.Err() == nil; e.again.wait(ctx, max(time.Until(due), inspectRetry)) {
		dialled, partial := e.dialled()
		targets, unresolved := resolver.Targets(ctx, dialled)
		q, plan := question{targets, partial || unresolved, e.agent.config.Load().Settings.Adopt}, e.agent.latest.Load()
		before := inUse
		if !plan.Informed {
			continue // with no backend to compare, the last agent's verdict is the better one
		}
		switch inUse = activeIn(plan); {
		case asked == nil || !reflect.DeepEqual(q, *asked) || time.Now().After(due):
		case gained(inUse, before):
			sleep(ctx, rand.N(plan.Jitter)) // every agent has seen that server come
		default:
			continue
		}

		event := model.Inspected{Partial: q.partial, Endpoints: endpoint.Uninspected(targets)}
		if q.adopt {
			event.Endpoints = inspector.Inspect(ctx, targets, plan.Backends)
		}
		asked, due = &q, time.Now().Add(inspectEvery)
		if q.adopt && slices.ContainsFunc(event.Endpoints, func(e model.Endpoint) bool { return e.Shows == model.ShowsNothing }) {
			due = time.Now().Add(retry.Step())
		} else {
			retry = client.Backoff(inspectRetry, inspectEvery)
		}
		if ctx.Err() == nil {
			e.mu.Lock()
			e.inspected = &event
			e.mu.Unlock()
			e.agent.survey.look()
		}
	}
}

// look adds where each address is now, as a floating one moves, and sends what is new.
func (e *endpoints) look(listeners sockets.Listeners) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.inspected == nil {
		return
	}
	event := model.Inspected{Partial: e.inspected.Partial, Endpoints: slices.Clone(e.inspected.Endpoints)}
	for i := range event.Endpoints {
		seen := &event.Endpoints[i]
		seen.Here = sockets.IsLocal(seen.Address.Addr())
		seen.Listens = seen.Here && listeners.Take(seen.Address)
	}
	if !reflect.DeepEqual(&event, e.sent) {
		e.sent = &event
		e.agent.send(event)
	}
}

func activeIn(plan *model.Plan) (active []netip.AddrPort) {
	for _, b := range plan.Backends {
		if b.State == model.Active {
			active = append(active, b.Address)
		}
	}
	return active
}

func gained(now, before []netip.AddrPort) bool { return len(without(now, before)) > 0 }
