package decide

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// adoption makes a VIP of each address that the node's daemons already dial, so that no
// file has to change. That address worked before and will work after, so wherever there
// is doubt it is simply left alone.
type adoption struct {
	endpoints []model.Endpoint
	known     []model.KnownEndpoint
}

// newAdoption goes by the last agent's routes until the endpoints have been inspected.
func newAdoption(start Start) adoption {
	a := adoption{known: start.Memory.Endpoints}
	for _, route := range filter(start.Inherited, isAdopted) {
		here := route.VIP.Addr().IsLoopback()
		a.endpoints = append(a.endpoints, model.Endpoint{Address: route.VIP, Here: here, Listens: here, Silent: !route.Works, Valid: route.Node})
	}
	return a
}

func isAdopted(route model.Route) bool { return route.Kind == model.AdoptedVIP }

// inspected lets an endpoint that has gone silent keep what it last showed.
func (a *adoption) inspected(e model.Inspected) {
	absent := func(address netip.AddrPort) bool {
		return e.Partial && !slices.ContainsFunc(e.Endpoints, func(other model.Endpoint) bool { return other.Address == address })
	}
	known := filter(a.known, func(k model.KnownEndpoint) bool { return absent(k.Address) })
	for _, endpoint := range e.Endpoints {
		before := a.recall(endpoint)
		known = append(known, model.KnownEndpoint{Address: endpoint.Address, Shows: cmp.Or(endpoint.Shows, before.Shows), Adopted: before.Adopted})
	}
	a.endpoints = append(filter(a.endpoints, func(old model.Endpoint) bool { return absent(old.Address) }), e.Endpoints...)
	a.known = known
}

func (a *adoption) recall(e model.Endpoint) model.KnownEndpoint {
	if i := slices.IndexFunc(a.known, func(k model.KnownEndpoint) bool { return k.Address == e.Address }); i >= 0 {
		return a.known[i]
	}
	return model.KnownEndpoint{Address: e.Address}
}

func (a *adoption) noteAdopted(e model.Endpoint) {
	if i := slices.Index(a.known, a.recall(e)); i >= 0 && !a.known[i].Adopted {
		a.known = slices.Clone(a.known) // an earlier plan has the old one
		a.known[i].Adopted = true
	}
}

// adopt adds the endpoints' routes to the others, each with the backends that choose gives it.
func (p *pool) adopt(choose func(model.Endpoint) []*backend) {
	for _, e := range p.adoption.endpoints {
		// Talos has its balancer at the address of our loopback VIP, which waits for it.
		if p.isVIP(e.Address) && (!e.Listens || !slices.Contains(p.settings.Loopback(), e.Address) || p.settings.ShadowListeners) {
			continue
		}
		backends := filter(choose(e), func(b *backend) bool { return slices.Contains(e.Valid, b.address) && !b.unreachable() })
		verdict := model.Adoption{Address: e.Address, Name: e.Name, Refusal: p.whyNotAdopt(e, backends), Shared: p.sharedWithOthers(e, backends)}
		if p.plan.Adoptions = append(p.plan.Adoptions, verdict); verdict.Refusal != "" {
			continue
		}
		p.adoption.noteAdopted(e)
		p.plan.Routes = append(filter(p.plan.Routes, func(r model.Route) bool { return r.VIP != e.Address }), model.Route{
			VIP: e.Address, Kind: model.AdoptedVIP, Node: addresses(backends), Distant: p.distant(backends),
			Terms: model.Terms{Works: !e.Silent, Shadows: e.Here, Healthy: allPassing(backends), DaemonsOnly: verdict.Shared},
		})
	}
}

func (p *pool) whyNotAdopt(e model.Endpoint, backends []*backend) problem.Refusal {
	known, own, loopback := p.adoption.recall(e), p.ownBackends(), e.Address.Addr().IsLoopback()
	served := func(b *backend) bool { return b.served() && !p.mayBeBalancer(b) }
	valid := func(b *backend) bool { return served(b) && slices.Contains(e.Valid, b.address) }
	switch {
	case !p.settings.Adopt:
		return problem.AdoptionOff
	case p.handBack.covers(e.Address, p.now):
		return problem.HandedBack
	// The control plane's own programs must keep to it: in an upgrade they may be newer than the others.
	case loopback && len(own) > 0, slices.Contains(addresses(own), e.Address) && !p.mayFloat(e):
		return problem.OwnAPIServer
	// keepalived and kube-vip check themselves through a floating address.
	case e.Here && !loopback:
		return problem.HeldHere
	case known.Shows == model.ShowsNothing:
		return problem.NeverSeen
	case known.Shows == model.ShowsOther:
		return problem.EndsTLS
	// Once it is adopted, a failure that leaves one server is just what it is for.
	case !known.Adopted && p.countServers(served) < 2:
		return problem.OneServer
	case !known.Adopted && p.countServers(valid) < 2, len(e.Valid) == 0 && p.some((*backend).passing):
		if len(e.Invalid) == 0 {
			return problem.Unchecked
		}
		return problem.NameMissing
	case len(backends) == 0:
		return problem.NoServer
	case len(p.settings.VIPs(p.service))+len(filter(p.plan.Routes, isAdopted)) >= model.MaxVIPs:
		return problem.NoRoom
	}
	return ""
}

func (p *pool) mayFloat(e model.Endpoint) bool { return p.mayBeBalancer(p.find(e.Address)) }

const httpsPort = 443

// sharedWithOthers reports whether steering could break another program's dial.
func (p *pool) sharedWithOthers(e model.Endpoint, backends []*backend) bool {
	shows, b, remote := p.adoption.recall(e).Shows, p.find(e.Address), !e.Address.Addr().IsLoopback()
	// No handshake can tell that a gateway has the apiserver only as its default route.
	gateway := shows == model.ShowsByName || shows == model.ShowsOther || remote && e.Address.Port() == httpsPort
	oneServer := b != nil && !p.mayBeBalancer(b)
	// Go's IPv6 sockets can reach an IPv4 backend, and not everyone's can.
	otherFamily := remote && e.Address.Addr().Is6() && slices.ContainsFunc(backends, (*backend).ipv4)
	return gateway || oneServer || otherFamily
}

func (p *pool) warnOfSilentEndpoint() {
	for _, e := range p.adoption.endpoints {
		if e.Silent && slices.ContainsFunc(p.plan.Routes, func(r model.Route) bool { return isAdopted(r) && r.VIP == e.Address }) {
			p.warn(problem.EndpointSilent,
				fmt.Sprintf("without apivip nothing answers at %s, which this node needs after a reboot or an uninstall", e.Address))
			return
		}
	}
}

func (k *known) countServers(match func(*backend) bool) int {
	return len(filter(k.servers(), func(s *server) bool { return slices.ContainsFunc(k.backendsOf(s), match) }))
}
