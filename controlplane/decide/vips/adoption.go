package vips

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// Adoption makes a VIP of each address that the node's daemons already dial, so that no
// file has to change. Such an address also works without apivip, so it is left alone
// whenever there is any doubt.
type Adoption struct {
	endpoints []model.Endpoint
	known     []model.KnownEndpoint
}

// NewAdoption goes by the last agent's routes until the endpoints have been inspected.
func NewAdoption(memory model.Memory, inherited []model.Route) *Adoption {
	a := &Adoption{known: memory.Endpoints}
	for _, route := range inherited {
		if isAdopted(route) {
			here := route.VIP.Addr().IsLoopback()
			a.endpoints = append(a.endpoints, model.Endpoint{Address: route.VIP, Here: here, Listens: here, Silent: !route.Works, Valid: route.Node})
		}
	}
	return a
}

func isAdopted(route model.Route) bool { return route.Kind == model.AdoptedVIP }

// Inspected takes the state of the endpoints. An endpoint that has gone silent keeps the certificate that it last showed.
func (a *Adoption) Inspected(e model.Inspected) {
	replaced := func(address netip.AddrPort) bool {
		return !e.Partial || slices.ContainsFunc(e.Endpoints, func(other model.Endpoint) bool { return other.Address == address })
	}
	known := without(a.known, func(k model.KnownEndpoint) bool { return replaced(k.Address) })
	for _, endpoint := range e.Endpoints {
		before := a.recall(endpoint.Address)
		known = append(known, model.KnownEndpoint{Address: endpoint.Address, Shows: cmp.Or(endpoint.Shows, before.Shows), Adopted: before.Adopted})
	}
	a.endpoints = append(without(a.endpoints, func(old model.Endpoint) bool { return replaced(old.Address) }), e.Endpoints...)
	a.known = known
}

// Known returns what to remember of the endpoints.
func (a *Adoption) Known() []model.KnownEndpoint { return a.known }

// WasAdopted reports whether that endpoint is a VIP, or has been one.
func (a *Adoption) WasAdopted(address netip.AddrPort) bool { return a.recall(address).Adopted }

func (a *Adoption) recall(address netip.AddrPort) model.KnownEndpoint {
	if i := slices.IndexFunc(a.known, func(k model.KnownEndpoint) bool { return k.Address == address }); i >= 0 {
		return a.known[i]
	}
	return model.KnownEndpoint{Address: address}
}

func (a *Adoption) noteAdopted(address netip.AddrPort) {
	if i := slices.Index(a.known, a.recall(address)); i >= 0 && !a.known[i].Adopted {
		a.known = slices.Clone(a.known) // an earlier plan refers to the old slice
		a.known[i].Adopted = true
	}
}

// View is what the node believes at one step.
type View struct {
	Settings   model.Settings
	Service    []netip.AddrPort
	HandedBack []netip.AddrPort
	Backends   []Backend
	// Choose returns the best backends for a VIP at that address.
	Choose func(netip.Addr) []netip.AddrPort
}

// Backend is one address of an apiserver.
type Backend struct {
	Address       netip.AddrPort
	Node          string // empty if unknown
	Served        bool   // it has been in a route
	Own           bool   // it belongs to the apiserver on this machine
	MayBeBalancer bool
	Passing       bool
	Unreachable   bool
}

func (v *View) some(match func(Backend) bool) bool { return slices.ContainsFunc(v.Backends, match) }

// twoServers reports whether the backends that match lead to more than one server.
func (v *View) twoServers(match func(Backend) bool) bool {
	i := slices.IndexFunc(v.Backends, match)
	return i >= 0 && slices.ContainsFunc(v.Backends[i+1:], func(b Backend) bool {
		return match(b) && (b.Node == "" || b.Node != v.Backends[i].Node)
	})
}

// isConfigured reports whether an endpoint is a VIP already. Talos has its balancer at the address
// of our loopback VIP. That VIP stands aside for the balancer, so the balancer can be adopted.
func (v *View) isConfigured(e model.Endpoint) bool {
	standsAside := e.Listens && slices.Contains(v.Settings.Loopback(), e.Address) && !v.Settings.ShadowListeners
	return !standsAside && (slices.Contains(v.Service, e.Address) || slices.Contains(v.Settings.VIPs(nil), e.Address))
}

// Adopt returns the routes with those of the adopted endpoints added, and the verdict on each endpoint.
func (a *Adoption) Adopt(routes []model.Route, view View) (_ []model.Route, verdicts []model.Adoption) {
	room := model.MaxVIPs - len(view.Settings.VIPs(view.Service))
	for _, e := range a.endpoints {
		if view.isConfigured(e) {
			continue
		}
		backends := without(view.Choose(e.Address.Addr()), func(address netip.AddrPort) bool {
			return !slices.Contains(e.Valid, address) || view.some(func(b Backend) bool { return b.Address == address && b.Unreachable })
		})
		verdict := model.Adoption{Address: e.Address, Name: e.Name, Refusal: a.whyNot(e, backends, room, &view), Shared: a.sharedWithOthers(e, backends, &view)}
		verdicts = append(verdicts, verdict)
		if verdict.Refusal != "" {
			continue
		}
		room--
		a.noteAdopted(e.Address)
		healthy := !view.some(func(b Backend) bool { return slices.Contains(backends, b.Address) && !b.Passing })
		routes = append(without(routes, func(r model.Route) bool { return r.VIP == e.Address }), model.Route{
			VIP: e.Address, Kind: model.AdoptedVIP, Node: backends,
			Terms: model.Terms{Works: !e.Silent, Shadows: e.Here, Healthy: healthy, DaemonsOnly: verdict.Shared},
		})
	}
	return routes, verdicts
}

func (a *Adoption) whyNot(e model.Endpoint, backends []netip.AddrPort, room int, view *View) problem.Refusal {
	known, loopback := a.recall(e.Address), e.Address.Addr().IsLoopback()
	own := func(b Backend) bool { return b.Own && (loopback || b.Address == e.Address && !b.MayBeBalancer) }
	served := func(b Backend) bool { return b.Served && !b.MayBeBalancer }
	valid := func(b Backend) bool { return served(b) && slices.Contains(e.Valid, b.Address) }
	switch {
	case !view.Settings.Adopt:
		return problem.AdoptionOff
	case slices.Contains(view.HandedBack, e.Address):
		return problem.HandedBack
	// The control plane's programs must keep to their own apiserver, as in an upgrade they may be newer than the others.
	case view.some(own):
		return problem.OwnAPIServer
	// keepalived and kube-vip check themselves through a floating address.
	case e.Here && !loopback:
		return problem.HeldHere
	case known.Shows == model.ShowsNothing:
		return problem.NeverSeen
	case known.Shows == model.ShowsOther:
		return problem.EndsTLS
	// An adopted endpoint stays adopted when only one server is left, as that is when it is needed.
	case !known.Adopted && !view.twoServers(served):
		return problem.OneServer
	case !known.Adopted && !view.twoServers(valid), len(e.Valid) == 0 && view.some(func(b Backend) bool { return b.Passing }):
		if len(e.Invalid) == 0 {
			return problem.Unchecked
		}
		return problem.NameMissing
	case len(backends) == 0:
		return problem.NoServer
	case room <= 0:
		return problem.NoRoom
	}
	return ""
}

const httpsPort = 443

// sharedWithOthers reports whether steering could break another program's dial.
func (a *Adoption) sharedWithOthers(e model.Endpoint, backends []netip.AddrPort, view *View) bool {
	shows, remote := a.recall(e.Address).Shows, !e.Address.Addr().IsLoopback()
	// Port 443 may be a gateway that has the apiserver only as its default route, which no handshake can reveal.
	gateway := shows == model.ShowsByName || shows == model.ShowsOther || remote && e.Address.Port() == httpsPort
	oneServer := view.some(func(b Backend) bool { return b.Address == e.Address && !b.MayBeBalancer })
	// Go's IPv6 sockets can reach an IPv4 backend, but those of some other programs cannot.
	otherFamily := remote && e.Address.Addr().Is6() && slices.ContainsFunc(backends, func(b netip.AddrPort) bool { return b.Addr().Is4() })
	return gateway || oneServer || otherFamily
}

// Warnings tells of an adopted endpoint that would not work without apivip.
func (a *Adoption) Warnings(routes []model.Route) []model.Warning {
	for _, e := range a.endpoints {
		if e.Silent && slices.ContainsFunc(routes, func(r model.Route) bool { return isAdopted(r) && r.VIP == e.Address }) {
			return []model.Warning{model.NewWarning(problem.EndpointSilent,
				fmt.Sprintf("without apivip nothing answers at %s, which this node needs after a reboot or an uninstall", e.Address))}
		}
	}
	return nil
}
