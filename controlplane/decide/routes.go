package decide

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// tier ranks backends for the map, which holds the best that is not empty.
type tier int

const (
	tierActive     tier = iota
	tierSpare           // healthy, but on standby or draining
	tierRecovering      // passes again, though not yet for long enough
	tierAnswering       // fails /readyz, as all do without their KMS, but takes connections
	tierKnownGood       // once served, and is not removed
	tierRemoved         // once served
	tierNever
)

func (b *backend) tier() tier {
	switch row := b.gravest().row; {
	case row == foreign || !b.served:
		return tierNever
	case row == removed:
		return tierRemoved
	case b.state == model.Active:
		return tierActive
	case b.healthy():
		return tierSpare
	case b.passes > 0:
		return tierRecovering
	case !b.unreachable():
		return tierAnswering
	}
	return tierKnownGood
}

// A choice is the best tier among some backends.
type choice struct {
	tier     tier
	backends []*backend
}

func best(backends []*backend) choice {
	top := tierNever
	for _, b := range backends {
		top = min(top, b.tier())
	}
	return choice{top, filter(backends, func(b *backend) bool { return b.tier() == top && top != tierNever })}
}

func (c *poolCore) route() {
	if !c.settled && len(c.adopted) > 0 {
		for _, route := range c.adopted {
			route.Pool = c.number
			c.plan.Routes = append(c.plan.Routes, route)
		}
		return
	}
	ipv4 := c.lessStrays(best(c.where((*backend).ipv4)))
	ipv6 := c.lessStrays(best(c.where(func(b *backend) bool { return !b.ipv4() })))
	if suspects := c.staleCA(); len(suspects) > 0 {
		ipv4.backends = filter(suspects, (*backend).ipv4)
		ipv6.backends = filter(suspects, func(b *backend) bool { return !b.ipv4() })
	}
	c.fit(&ipv4, &ipv6)

	for _, route := range c.vips() {
		chosen := ipv6
		// An IPv6 socket can reach an IPv4 backend, so [::1] works in any cluster.
		if route.VIP.Addr().Is4() || route.VIP.Addr().IsLoopback() && (ipv4.tier < ipv6.tier || len(ipv6.backends) == 0) {
			chosen = ipv4
		}
		route.Node = addresses(chosen.backends)
		route.Healthy = !slices.ContainsFunc(chosen.backends, func(b *backend) bool { return !b.passing() })
		if c.forPods(route) {
			route.Pods = addresses(chosen.forPods())
		}
		c.plan.Routes = append(c.plan.Routes, route)
	}
}

// staleCA returns what to put in the map when the only backends that answer have
// turned foreign, and the cluster listed them when it was last heard. The fault is
// most likely our own: the cluster's CA has moved on. Clients verify for themselves,
// so they are left to try.
func (c *poolCore) staleCA() []*backend {
	served := c.where(func(b *backend) bool { return b.served })
	trusted := filter(served, func(b *backend) bool { return b.tier() < tierKnownGood && !b.unreachable() })
	rejected := filter(served, func(b *backend) bool { return b.tier() == tierNever && c.mayBeOurs(b) })
	if len(rejected) == 0 || slices.ContainsFunc(trusted, func(b *backend) bool { return b.lastAnswer != 0 }) {
		return nil
	}
	c.plan.Warnings = append(c.plan.Warnings, model.Warning{
		Code:    "ca-rejects-all",
		Message: "no backend that answers has a certificate from the agent's CA, so those that served before stay in the map",
		Remedy:  "give the agent the cluster's current CA; it reads the file again by itself",
	})
	// Until they have been probed, as after a reboot, the others may be alive.
	return filter(served, func(b *backend) bool { return slices.Contains(rejected, b) || slices.Contains(trusted, b) })
}

// mayBeOurs is false for an address that the cluster had given up for others.
func (c *poolCore) mayBeOurs(b *backend) bool {
	among := c.backends
	if c.pool.TCP { // which has only the apiservers to go by
		among = c.machines
	}
	given := func(o *backend) bool { return o.address.Addr() == b.address.Addr() && o.listed }
	others := func(o *backend) bool { return o.served && o.listed && o.foreign.row == 0 }
	return slices.ContainsFunc(among, given) || !slices.ContainsFunc(among, others)
}

// fit cuts the choices down to what the map holds, the longer one first.
func (c *poolCore) fit(a, b *choice) {
	total := len(a.backends) + len(b.backends)
	if total <= model.MaxBackends {
		return
	}
	for range total - model.MaxBackends {
		if len(b.backends) > len(a.backends) {
			a, b = b, a
		}
		a.backends = a.backends[:len(a.backends)-1]
	}
	c.plan.Warnings = append(c.plan.Warnings, model.Warning{
		Code:    "too-many-backends",
		Message: fmt.Sprintf("%d backends of %s could serve, but the limit is %d: the rest get no traffic", total, c.pool, model.MaxBackends),
		Remedy:  "run fewer servers, or drain those that should not be used",
	})
}

// vips returns the routes that the settings ask for, as yet without backends.
func (c *poolCore) vips() []model.Route {
	var routes []model.Route
	add := func(kind model.VIPKind, addresses []netip.AddrPort) {
		for _, address := range addresses {
			if !slices.ContainsFunc(routes, func(r model.Route) bool { return r.VIP == address }) {
				routes = append(routes, model.Route{VIP: address, Kind: kind, Pool: c.number})
			}
		}
	}
	if !c.pool.Extra() {
		if c.settings.Service {
			add(model.ServiceVIP, c.voices.service)
		}
		add(model.LoopbackVIP, c.settings.Loopback())
	}
	add(model.ExtraVIP, c.settings.ExtraVIPsOf(c.pool))
	return routes
}

// isVIP is true for the Service address even where that is left to kube-proxy:
// it is no backend either way.
func (c *poolCore) isVIP(address netip.AddrPort) bool {
	return slices.Contains(c.voices.service, address) || slices.Contains(c.settings.VIPs(nil), address)
}

func (c *poolCore) forPods(route model.Route) bool {
	if route.Kind == model.ServiceVIP {
		return c.settings.ServiceScope != model.ScopeHost
	}
	return !route.VIP.Addr().IsLoopback()
}

// forPods keeps to the EndpointSlice where it can, as network policies do.
func (ch choice) forPods() []*backend {
	reachable := filter(ch.backends, func(b *backend) bool { return !b.address.Addr().IsLoopback() })
	if listed := filter(reachable, func(b *backend) bool { return b.listed }); ch.tier == tierActive && len(listed) > 0 {
		return listed
	}
	return reachable
}

func addresses(backends []*backend) []netip.AddrPort {
	var list []netip.AddrPort
	for _, b := range backends {
		list = append(list, b.address)
	}
	return list
}
