package chores

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const (
	inspectEvery = 10 * time.Minute // for a certificate that is replaced in place
	inspectRetry = 2 * time.Second
)

// endpoints inspects the addresses that the daemons dial, so that the core can adopt them.
type endpoints struct {
	daemons *daemons
	asked   *model.Inspect   // nil before the first inspection
	found   model.Inspected  // as the core last heard it
	active  []netip.AddrPort // the backends that were in use at the last look

	retry           backoff
	due, silenceDue model.Instant
	delayedUntil    model.Instant // zero unless a backend has just come into use
}

func (e *endpoints) addresses() (addresses []netip.AddrPort) {
	for _, endpoint := range e.found.Endpoints {
		addresses = append(addresses, endpoint.Address)
	}
	return addresses
}

func (e *endpoints) take(a *agenda, event model.Event) {
	switch event := event.(type) {
	case model.Inspected:
		end[model.Inspect](a)
		e.found, e.due = event, a.now.Add(e.retry.next(inspectRetry, inspectEvery))
		if event.Settled {
			e.retry.reset()
			e.due = a.now.Add(inspectEvery)
		}
	case model.SilenceChecked:
		end[model.CheckSilence](a)
		// Whether an endpoint answers decides where its dials go when no agent runs, so that must be current.
		if slices.ContainsFunc(e.found.Endpoints, func(seen model.Endpoint) bool { return seen.Silent != slices.Contains(event.Silent, seen.Address) }) {
			e.retry.reset()
			e.due = a.now
		}
	case model.Looked:
		e.locate(a, event.Endpoints)
	}
}

// locate tells the core when a floating address has come to this machine, or left it.
func (e *endpoints) locate(a *agenda, present []model.Presence) {
	for _, p := range present {
		i := slices.IndexFunc(e.found.Endpoints, func(seen model.Endpoint) bool {
			return seen.Address == p.Address && (seen.Here != p.Here || seen.Listens != p.Listens)
		})
		if i >= 0 {
			e.found.Endpoints = slices.Clone(e.found.Endpoints) // the core has the old list
			e.found.Endpoints[i].Here, e.found.Endpoints[i].Listens = p.Here, p.Listens
			a.tell(e.found)
		}
	}
}

func (e *endpoints) plan(a *agenda, plan *model.Plan) {
	// With no backend to compare the endpoints with, the last verdict is the better one.
	if !plan.Informed || running[model.Inspect](a) {
		return
	}
	task := model.Inspect{Targets: e.daemons.targets, Backends: plan.Backends, Partial: e.daemons.partial(a.now), ListOnly: !a.settings.Adopt}
	if e.noteActive(plan) && e.delayedUntil == 0 {
		e.retry.reset()
		e.delayedUntil = a.now.Add(a.upTo(plan.Jitter)) // every agent has seen that server come
	}

	switch {
	case e.asked == nil || !slices.Equal(task.Targets, e.asked.Targets) || task.Partial != e.asked.Partial || task.ListOnly != e.asked.ListOnly:
		e.retry.reset()
		e.inspect(a, plan, task)
	case e.delayedUntil != 0:
		if a.reached(e.delayedUntil) {
			e.inspect(a, plan, task)
		}
	case a.roughlyReached(e.due):
		e.inspect(a, plan, task)
	case !task.ListOnly && len(task.Targets) > 0 && !running[model.CheckSilence](a) && a.roughlyReached(e.silenceDue):
		e.silenceDue = a.now.Add(recheckEvery(plan))
		start(a, model.CheckSilence{Targets: oneForEachAddress(task.Targets)})
	}
}

func (e *endpoints) inspect(a *agenda, plan *model.Plan, task model.Inspect) {
	e.asked, e.delayedUntil, e.silenceDue = &task, 0, a.now.Add(recheckEvery(plan))
	end[model.CheckSilence](a)
	start(a, task)
}

// noteActive reports whether a backend has come into use since the last call.
func (e *endpoints) noteActive(plan *model.Plan) bool {
	anyNew := slices.ContainsFunc(plan.Backends, func(b model.Backend) bool { return b.State == model.Active && !slices.Contains(e.active, b.Address) })
	e.active = e.active[:0]
	for _, b := range plan.Backends {
		if b.State == model.Active {
			e.active = append(e.active, b.Address)
		}
	}
	return anyNew
}

func oneForEachAddress(targets []model.Target) (first []model.Target) {
	for _, target := range targets {
		if !slices.ContainsFunc(first, func(t model.Target) bool { return t.Address == target.Address }) {
			first = append(first, target)
		}
	}
	return first
}
