package agent

import (
	"context"
	"fmt"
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
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	inspectEvery = 10 * time.Minute // for a certificate that is replaced in place
	inspectRetry = 2 * time.Second
	// By then, what has not been heard of the daemons is not coming.
	heardWithin    = 2 * time.Minute
	resolvesWithin = 10 * time.Second
)

// endpoints follows what kubelet and kube-proxy dial, and tells the core what is there.
type endpoints struct {
	agent *agent
	again wakeup
	own   *model.OwnEndpoint // as last sent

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

// presume is set for a daemon that has not been heard of.
func (e *endpoints) presume(daemon string, dials kubelet.Endpoint) {
	e.mu.Lock()
	_, known := e.daemons[daemon]
	e.mu.Unlock()
	if !known {
		e.set(daemon, dials)
	}
}

// dialled returns what the daemons dial, what kubelet dials, and the daemons that have yet to be heard of.
func (e *endpoints) dialled() (all []kubelet.Endpoint, kubelets kubelet.Endpoint, unheard []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, daemon := range model.Daemons() {
		if dials, heard := e.daemons[daemon]; !heard {
			unheard = append(unheard, daemon)
		} else if dials.Port != 0 {
			all = append(all, dials)
		}
	}
	return all, e.daemons["kubelet"], unheard
}

// question is all that an inspection's result depends on, but for the certificates.
type question struct {
	targets []endpoint.Target
	partial bool
	adopt   bool
}

func (e *endpoints) ask(ctx context.Context, resolver *endpoint.Addresses) question {
	a := e.agent
	dialled, kubelets, unheard := e.dialled()
	unheardKubelet := slices.Contains(unheard, "kubelet")
	targets, unresolved := resolver.Targets(ctx, dialled)
	if !unheardKubelet && !slices.Contains(unresolved, kubelets.Host) {
		e.tellOwn(targets, kubelets)
	}
	var failure error
	if slices.Contains(unresolved, kubelets.Host) && time.Since(a.started) > resolvesWithin {
		failure = fmt.Errorf("kubelet's server %s does not resolve, so its clients are neither protected nor listed", kubelets.Host)
	}
	a.warnings.Warn(problem.EndpointUnresolved, failure)
	partial := (len(unheard) > 0 || len(unresolved) > 0) && time.Since(a.started) < heardWithin
	return question{targets, partial, a.config.Load().Settings.Adopt}
}

// tellOwn tells the core which addresses are kubelet's server, when that changes.
func (e *endpoints) tellOwn(targets []endpoint.Target, kubelets kubelet.Endpoint) {
	var own model.OwnEndpoint
	for _, target := range targets {
		if target.Address.Port() == kubelets.Port && target.Trust == (endpoint.Trust{Name: kubelets.Name, CA: kubelets.CA}) {
			own.Addresses = append(own.Addresses, target.Address)
		}
	}
	if e.own == nil || !slices.Equal(own.Addresses, e.own.Addresses) {
		e.own = &own
		e.agent.send(own)
	}
}

func (e *endpoints) keep(ctx context.Context, dialer client.Dialer) {
	var (
		inspector    = endpoint.Inspector{Dialer: dialer}
		resolver     = endpoint.Addresses{Changed: e.again.notify}
		backoff      = client.Backoff(inspectRetry, inspectEvery)
		asked        *question
		inUse        []netip.AddrPort
		due, recheck time.Time
	)
	defer resolver.Stop()
	for retry := backoff; ctx.Err() == nil; e.again.wait(ctx, min(max(time.Until(due), inspectRetry), resolvesWithin)) {
		q, plan, before := e.ask(ctx, &resolver), e.agent.latest.Load(), inUse
		if !plan.Informed {
			continue // with no backend to compare, the last verdict is the better one
		}
		switch inUse = activeIn(plan); {
		case asked == nil || !reflect.DeepEqual(q, *asked):
			retry = backoff
		case gained(inUse, before):
			retry = backoff
			sleep(ctx, rand.N(plan.Jitter)) // every agent has seen that server come
		case time.Now().After(due):
		case !q.adopt || time.Now().Before(recheck):
			continue
		default:
			recheck = time.Now().Add(recheckEvery(plan))
			if !e.silenceChanged(ctx, &inspector, q.targets) {
				continue
			}
			retry = backoff
		}
		recheck = time.Now().Add(recheckEvery(plan))

		event, settled := model.Inspected{Partial: q.partial, Endpoints: endpoint.Uninspected(q.targets)}, true
		if q.adopt {
			event.Endpoints, settled = inspector.Inspect(ctx, q.targets, plan.Backends)
		}
		if asked, due = &q, time.Now().Add(retry.Step()); settled {
			retry, due = backoff, time.Now().Add(inspectEvery)
		}
		if ctx.Err() == nil {
			e.mu.Lock()
			e.inspected = &event
			e.mu.Unlock()
			e.agent.survey.look()
		}
	}
}

// silenceChanged reports whether an endpoint has stopped or begun to answer since its inspection.
// Whether it answers decides where its dials go when no agent runs, so that must be current.
func (e *endpoints) silenceChanged(ctx context.Context, inspector *endpoint.Inspector, targets []endpoint.Target) bool {
	e.mu.Lock()
	inspected := e.inspected.Endpoints
	e.mu.Unlock()
	return slices.ContainsFunc(inspected, func(seen model.Endpoint) bool {
		i := slices.IndexFunc(targets, func(t endpoint.Target) bool { return t.Address == seen.Address })
		return i >= 0 && inspector.IsSilent(ctx, targets[i]) != seen.Silent
	})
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
