package problem

import "strings"

// Reason says why an address, a client or a dial is not steered.
type Reason struct {
	Code    string
	Meaning string
	Remedy  string // empty where there is nothing to do
}

// Because returns the reason with a meaning that fits one case better than the usual meaning.
func (r Reason) Because(meaning string) Reason {
	r.Meaning = meaning
	return r
}

// With returns the reason with another remedy.
func (r Reason) With(remedy string) Reason {
	r.Remedy = remedy
	return r
}

// Reasons is a table of reasons.
type Reasons []Reason

// Find returns the reason with a code, or the zero Reason.
func (table Reasons) Find(code string) Reason {
	for _, r := range table {
		if r.Code == code {
			return r
		}
	}
	return Reason{}
}

func (table *Reasons) add(code, meaning, remedy string) Reason {
	r := Reason{Code: code, Meaning: meaning, Remedy: remedy}
	*table = append(*table, r)
	return r
}

// The three tables.
var (
	Refusals    Reasons // why an endpoint is not adopted
	Unprotected Reasons // why a client's connections would not be moved, unless LeftAlone says why
	LeftAlone   Reasons // why the connect hook did not steer a dial to a VIP
)

// Refusal is the code of a reason why an endpoint is not adopted.
type Refusal string

// Explain returns the reason, for an endpoint whose clients verify this name.
func (r Refusal) Explain(name string) Reason {
	reason := Refusals.Find(string(r))
	return reason.Because(strings.ReplaceAll(reason.Meaning, "NAME", name)).With(strings.ReplaceAll(reason.Remedy, "NAME", name))
}

func refusal(code, meaning, remedy string) Refusal {
	return Refusal(Refusals.add(code, meaning, remedy).Code)
}

// The refusals.
var (
	AdoptionOff  = refusal("off", "adoption is off", "set adopt.enabled: true")
	OwnAPIServer = refusal("own-apiserver", "the address is on this machine, whose programs must keep to their own apiserver", "")
	HeldHere     = refusal("held-here", "this machine holds the floating address, and keepalived or kube-vip may check itself through it", "")
	NeverSeen    = refusal("never-answered", "the address has not answered yet, so its certificate is unchecked", "check the load balancer")
	EndsTLS      = refusal("ends-tls", "the load balancer terminates TLS, which its clients may need", "")
	Unchecked    = refusal("unchecked", "the apiservers' certificates have not been checked yet", "")
	NameMissing  = refusal("name-missing", "fewer than two apiservers have a valid certificate for NAME", "add NAME to their certificates (certSANs for kubeadm)")
	OneServer    = refusal("one-server", "this node reaches fewer than two apiservers directly", "")
	NoServer     = refusal("no-server", "no apiserver with a suitable certificate can be reached now", "")
	HandedBack   = refusal("handed-back", "an uninstall has begun; if it stops, the address is adopted again within 3 minutes", "")
	NoRoom       = refusal("no-room", "the node has as many VIPs as it can hold", "remove an extra VIP")
)

// Why a client is not protected.
var (
	Direct     = Unprotected.add("direct", "it is connected straight to one apiserver", "point it at a VIP")
	OnlyServer = Direct.Because("it is connected straight to the only apiserver").With("")

	Balanced    = Unprotected.add("load_balancer", "it dials an address that may be a load balancer and is not steered", "point it at a VIP")
	NotADaemon  = Balanced.Because("only kubelet's and kube-proxy's dials to that address are steered")
	PodBalanced = Balanced.Because("a pod's dials to the load balancer are left alone")

	Early = Unprotected.add("early", "it connected before the address was steered, so its server is unknown",
		"restart it, or add it to rebalance.commands, which needs heartbeats")
	Multipath  = Unprotected.add("mptcp", "it uses MPTCP, which cannot be reset", "have it dial the apiserver with plain TCP")
	Proxy      = Unprotected.add("proxy", "it is this node's own load balancer", "")
	EachServer = Unprotected.add("each_server", "it keeps a connection to each apiserver, as a scraper does", "")

	NotSteered = Unprotected.add("not_steered", "the config says to leave that address alone", "")
	Observed   = NotSteered.Because("the agent would adopt that address, but mode observe changes nothing")
	VIPWaiting = NotSteered.Because("that VIP has no backend, or is waiting")
)

// How to point each kind of client at a VIP. RedirectCilium is a format, for the VIP's host and port.
const (
	RedirectCilium = "set Cilium's k8sServiceHost to %s and k8sServicePort to %s"
	RedirectPod    = "have it dial the Service kubernetes.default.svc; if it does, restart it"
	// The seeds come first, because a new node's agent otherwise needs kube-proxy to find the API.
	RedirectKubeProxy = "set seeds in apivip's config first. Then, in the ConfigMap kube-system/kube-proxy, set server to the loopback VIP " +
		"and tls-server-name to kubernetes, and restart kube-proxy"
	RedirectKubelet = "run `apivip kubeconfig` on its kubeconfig, which with kubeadm is /etc/kubernetes/kubelet.conf, and restart it"
	RedirectOther   = "run `apivip kubeconfig` on its kubeconfig, and restart it"
)

// Why a dial was left alone. The codes are the names of the connect hook's outcomes.
var (
	OwnNetfilter   = LeftAlone.add("own_netfilter", "the pod has a mesh, a firewall or NAT of its own", "")
	Nested         = LeftAlone.add("nested", "the dial came from a container or a network namespace within a pod", "")
	SteeringFailed = LeftAlone.add("steering_failed", "the pod, or an earlier pod on this node, could not reach the backends",
		"let the pod's network policy allow the apiservers' own addresses, and restart it")
	OutOfScope = LeftAlone.add("out_of_scope", "the dial came from a pod, and that VIP is only for the node", "")
	Listener   = LeftAlone.add("listener", "another program listens at that address", "")
	Orphaned   = LeftAlone.add("orphaned", "no agent was running to update the backends", "")
	EmptyRoute = LeftAlone.add("no_backend", "the VIP had no backend, or was waiting", "")
)
