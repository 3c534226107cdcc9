package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// zone is that of this machine's Node.
type zone struct {
	name  string
	heard bool
}

func (z *zone) follow(e model.Zoned) { *z = zone{name: e.Zone, heard: true} }

// distant returns those of a route's backends that are in other zones, if an active one is in this.
// They stay in the route, so that the kernel can turn to them by itself.
func (p *pool) distant(backends []*backend) []netip.AddrPort {
	if !p.settings.PreferZone || p.zone.name == "" {
		return nil
	}
	elsewhere := filter(backends, func(b *backend) bool {
		inZone := func(m model.Machine) bool { return m.Name == b.server.name && m.Zone == p.zone.name }
		return b.status.state != model.Active || !slices.ContainsFunc(p.machines[model.SourceNode], inZone)
	})
	if len(elsewhere) == len(backends) {
		return nil
	}
	return addresses(elsewhere)
}
