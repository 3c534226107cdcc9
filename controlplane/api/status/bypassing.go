package status

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

// Bypasser is a process whose connections to the apiserver would not be moved.
type Bypasser struct {
	PID     int            `json:"pid"`
	Command string         `json:"command"`
	Backend netip.AddrPort `json:"backend"` // the address that it dialled
	Sockets int            `json:"sockets"`
	Reason  Reason         `json:"reason"`
	Meaning string         `json:"meaning"`
	Remedy  string         `json:"remedy,omitempty"` // empty where there is nothing to do
}

// Reason is why not. Besides these, it may be why the connect hook left the dial alone.
type Reason string

// The reasons.
const (
	Direct     Reason = "direct"
	Balanced   Reason = "load_balancer"
	Early      Reason = "early"
	Multipath  Reason = "mptcp"
	Proxy      Reason = "proxy"
	EachServer Reason = "each_server"
	NotSteered Reason = "not_steered"
)

// SetBypassing explains each client by the rest of the report, which must be filled in. It
// leaves out those that keep to their own machine's apiserver, as they are meant to.
func (r *Report) SetBypassing(clients []model.Client) {
	r.Bypassing = nil
	for _, c := range clients {
		if b, listed := r.explain(c, clients); listed {
			b.PID, b.Command, b.Backend, b.Sockets = c.PID, c.Command, c.Address, c.Sockets
			r.Bypassing = append(r.Bypassing, b)
		}
	}
}

func find[T any](items []T, match func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i], true
	}
	return item, false
}

func (r *Report) explain(c model.Client, all []model.Client) (_ Bypasser, listed bool) {
	endpoint, isEndpoint := find(r.Endpoints, func(e Endpoint) bool { return e.Address == c.Address })
	vip, isVIP := find(r.VIPs, func(v VIP) bool { return v.Address == c.Address })
	backend, isBackend := find(r.Backends, func(b Backend) bool { return b.Address == c.Address })
	isServer := isBackend && (backend.Node != "" || backend.State != model.Standby)
	stranger := endpoint.Shared && (c.InPod || !slices.Contains(model.Daemons(), c.Command))
	ownServer := endpoint.Reason == model.OwnAPIServer && !c.InPod &&
		slices.ContainsFunc(r.Backends, func(b Backend) bool { return b.Address.Port() == c.Address.Port() })

	switch {
	case c.Multipath:
		return Bypasser{Reason: Multipath, Meaning: "it uses MPTCP, which cannot be reset", Remedy: "have it dial the apiserver with plain TCP"}, true
	case ownServer, c.ToItself && isBackend && !isVIP && !isEndpoint:
		return Bypasser{}, false
	case stranger && !isServer: // of a gateway's other clients, only Cilium is sure to be the apiserver's
		return Bypasser{Reason: Balanced, Meaning: "other programs' dials to that address are left alone", Remedy: r.redirect(c)}, isCilium(c)
	case c.Balances:
		return Bypasser{Reason: Proxy, Meaning: "it is this node's load balancer, and these are its own or carry what is not steered past it"}, true
	case isVIP && !stranger && r.Mode != model.Observe:
		return r.explainVIP(c, vip), true
	case endpoint.Reason == model.OneServer && isServer:
		return Bypasser{Reason: Direct, Meaning: "it is connected straight to the only apiserver"}, true
	case isServer && r.reachesEachServer(c, all):
		return Bypasser{Reason: EachServer, Meaning: "it keeps a connection to each apiserver, as a scraper does"}, true
	case isServer && !isVIP, isServer && stranger:
		return Bypasser{Reason: Direct, Meaning: "it is connected straight to one apiserver", Remedy: r.redirect(c)}, true
	case endpoint.WouldAdopt && !c.InPod:
		return Bypasser{Reason: NotSteered, Meaning: "the agent would adopt that address, but mode observe changes nothing"}, true
	case isEndpoint && !endpoint.Adopted && !c.InPod:
		return Bypasser{Reason: Balanced, Meaning: "that address is not adopted: " + endpoint.Meaning, Remedy: endpoint.Remedy}, true
	case !isVIP && (isEndpoint || isBackend):
		return Bypasser{Reason: Balanced, Meaning: "that address may be a load balancer, and it depends on that", Remedy: r.redirect(c)}, true
	}
	return Bypasser{Reason: NotSteered, Meaning: "the config has that address left alone"}, true
}

func (r *Report) explainVIP(c model.Client, vip VIP) Bypasser {
	outcome := maps.Outcome(c.LeftAlone)
	if c.InPod && len(vip.Backends) > 0 && len(vip.PodBackends) == 0 {
		outcome = maps.OutOfScope
	}
	alone, _ := find(reasons, func(l LeftAlone) bool { return l.Reason == outcome })
	switch {
	case outcome == maps.OutOfScope && vip.Kind == model.AdoptedVIP:
		return Bypasser{Reason: Balanced, Meaning: "a pod's dials to the load balancer are left alone", Remedy: r.redirect(c)}
	case outcome == maps.SteeringFailed:
		return Bypasser{Reason: Reason(outcome), Meaning: alone.Meaning, Remedy: "let the pod's network policy allow the apiservers' own addresses, and restart it"}
	case outcome == maps.OutOfScope, outcome == maps.OwnNetfilter, outcome == maps.Nested, outcome == maps.Listener:
		return Bypasser{Reason: Reason(outcome), Meaning: alone.Meaning}
	case len(vip.Backends) == 0:
		return Bypasser{Reason: NotSteered, Meaning: "that VIP has no backend, or is waiting"}
	}
	return Bypasser{
		Reason: Early, Meaning: "it connected while that address was not steered, and nothing tells which server it is on",
		Remedy: "restart it; a program in rebalance.commands is moved once the heartbeats show that it has no request open",
	}
}

func (r *Report) reachesEachServer(c model.Client, all []model.Client) bool {
	active := slices.DeleteFunc(byServer(r.Backends), func(server []Backend) bool { return server[0].State != model.Active })
	reached := 0
	for _, server := range active {
		if slices.ContainsFunc(all, func(other model.Client) bool {
			return other.PID == c.PID && slices.ContainsFunc(server, func(b Backend) bool { return b.Address == other.Address })
		}) {
			reached++
		}
	}
	return c.PID != 0 && reached > 1 && reached == len(active)
}

func isCilium(c model.Client) bool { return strings.HasPrefix(c.Command, "cilium") }

// redirect says how to have that very program dial a VIP.
func (r *Report) redirect(c model.Client) string {
	host, port := "the cluster IP of the Service default/kubernetes", "443"
	if service, ok := find(r.VIPs, func(v VIP) bool { return v.Kind == model.ServiceVIP }); ok {
		host, port = service.Address.Addr().String(), fmt.Sprint(service.Address.Port())
	}
	switch {
	case isCilium(c):
		return fmt.Sprintf("set Cilium's k8sServiceHost to %s and k8sServicePort to %s", host, port)
	case c.InPod:
		return "have it dial the Service kubernetes.default.svc; if it does, restart it"
	case c.Command == "kube-proxy": // a new node's agent may need it to find the API
		return "set seeds in apivip's config first. Then, in the ConfigMap kube-system/kube-proxy, set server to the loopback VIP " +
			"and tls-server-name to kubernetes, and restart kube-proxy"
	case c.Command == "kubelet":
		return "run `apivip kubeconfig` on its kubeconfig, which with kubeadm is /etc/kubernetes/kubelet.conf, and restart it"
	}
	return "run `apivip kubeconfig` on its kubeconfig, and restart it"
}
