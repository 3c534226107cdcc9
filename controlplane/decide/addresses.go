package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/vips"
	"github.com/apivip/apivip/controlplane/model"
)

// route returns where each VIP of the apiservers leads, and the verdict on each address that could be adopted.
func (c *Core) route() (routes, []model.Adoption) {
	p := c.apiservers
	var configured routes
	if p.settings.Service {
		configured = configured.with(model.ServiceVIP, p.service)
	}
	configured = configured.with(model.LoopbackVIP, p.settings.Loopback()).with(model.ExtraVIP, p.settings.ExtraVIPs)

	configured, choices := p.route(configured, p)
	all, adoptions := c.adoption.Adopt(configured, c.adoptionView(choices))
	for i, route := range all {
		if !p.startup.inheriting() || route.Kind == model.AdoptedVIP {
			all[i].Distant = c.distant(route.Node)
		}
	}
	return all, adoptions
}

func (c *Core) adoptionView(choices choices) vips.View {
	p := c.apiservers
	return vips.View{
		Settings: p.settings, Service: p.service, HandedBack: c.mover.HandedBack(p.now),
		Backends: each(p.backends, func(b *backend) vips.Backend {
			return vips.Backend{
				Address: b.address, Node: b.server.name, Served: b.served(), Own: p.isOwn(b),
				MayBeBalancer: p.mayBeBalancer(b), Passing: b.passing(), Unreachable: b.unreachable(),
			}
		}),
		Choose: func(vip netip.Addr) []netip.AddrPort {
			if p.startup.inheriting() {
				return addresses(p.where((*backend).served))
			}
			if chosen := choices.forVIP(vip); len(chosen.backends) > 0 {
				return addresses(chosen.backends)
			}
			return addresses(choices.ipv4.backends) // a dual-stack name may stand in front of IPv4 servers
		},
	}
}

// distant returns those of a route's backends that are in other zones, provided that this zone has an
// active one. They stay in the route, so that the kernel can turn to them by itself.
func (c *Core) distant(backends []netip.AddrPort) []netip.AddrPort {
	if !c.apiservers.settings.PreferZone || c.zone == "" {
		return nil
	}
	elsewhere := filter(backends, func(address netip.AddrPort) bool {
		b := c.apiservers.find(address)
		inZone := func(m model.Machine) bool { return m.Name == b.server.name && m.Zone == c.zone }
		return b.status.state != model.Active || !slices.ContainsFunc(c.cluster.nodes, inZone)
	})
	if len(elsewhere) == len(backends) {
		return nil
	}
	return elsewhere
}
