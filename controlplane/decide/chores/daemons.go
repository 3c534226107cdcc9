package chores

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	// By this time after the start, what has not been heard of the daemons is not coming.
	heardWithin    = 2 * time.Minute
	resolvesWithin = 10 * time.Second
)

// daemons follows the servers that kubelet and kube-proxy dial, and the addresses of those servers.
type daemons struct {
	started            model.Instant
	kubelet, kubeProxy model.DaemonServer
	kubeProxyHeard     bool

	hosts     []string // that are being resolved
	addresses map[string][]netip.Addr
	targets   []model.Target     // kubelet's, and then kube-proxy's
	own       *model.OwnEndpoint // as last told
}

func (d *daemons) take(a *agenda, event model.Event) {
	switch e := event.(type) {
	case model.KubeletRead:
		d.kubelet = e.Server
	case model.KubeProxyFound:
		d.kubeProxy, d.kubeProxyHeard = e.Server, true
	case model.ServersResolved:
		known := map[string][]netip.Addr{}
		for _, host := range d.hosts {
			known[host] = e.Addresses[host]
			if len(known[host]) == 0 {
				known[host] = d.addresses[host]
			}
		}
		d.addresses = known
	default:
		if d.own != nil {
			return
		}
	}
	d.targets = slices.Concat(d.targetsOf(d.kubelet), d.targetsOf(d.kubeProxy))
	d.followHosts(a)
	d.tellOwnEndpoint(a)
}

func (d *daemons) targetsOf(server model.DaemonServer) (targets []model.Target) {
	ips := d.addresses[server.Host]
	for _, ip := range ips[:min(len(ips), model.MaxVIPs)] {
		if address := netip.AddrPortFrom(ip, server.Port); model.Dialable(address) {
			targets = append(targets, model.Target{Address: address, Trust: model.Trust{Name: server.Name, CA: server.CA}})
		}
	}
	return targets
}

func (d *daemons) followHosts(a *agenda) {
	var hosts []string
	for _, server := range []model.DaemonServer{d.kubelet, d.kubeProxy} {
		if server.Port != 0 && !slices.Contains(hosts, server.Host) {
			hosts = append(hosts, server.Host)
		}
	}
	if !slices.Equal(hosts, d.hosts) {
		d.hosts = hosts
		start(a, model.ResolveServers{Hosts: hosts})
	}
}

// tellOwnEndpoint tells the core which addresses are kubelet's server, when that changes.
func (d *daemons) tellOwnEndpoint(a *agenda) {
	if d.unresolved(d.kubelet) {
		return
	}
	var own model.OwnEndpoint
	for _, target := range d.targets {
		if target.Address.Port() == d.kubelet.Port && target.Name == d.kubelet.Name && target.CA == d.kubelet.CA && !slices.Contains(own.Addresses, target.Address) {
			own.Addresses = append(own.Addresses, target.Address)
		}
	}
	if d.own == nil || !slices.Equal(own.Addresses, d.own.Addresses) {
		d.own = &own
		a.tell(own)
	}
}

func (d *daemons) unresolved(server model.DaemonServer) bool {
	return server.Port != 0 && len(d.addresses[server.Host]) == 0
}

// partial reports whether more targets may yet come.
func (d *daemons) partial(now model.Instant) bool {
	return now.Sub(d.started) < heardWithin && (!d.kubeProxyHeard || d.unresolved(d.kubelet) || d.unresolved(d.kubeProxy))
}

func (d *daemons) plan(a *agenda, plan *model.Plan) {
	if d.unresolved(d.kubelet) && a.now.Sub(d.started) > resolvesWithin {
		message := fmt.Sprintf("kubelet's server %s does not resolve, so its clients are neither protected nor listed", d.kubelet.Host)
		plan.Warnings = append(plan.Warnings, model.NewWarning(problem.EndpointUnresolved, message))
	}
}
