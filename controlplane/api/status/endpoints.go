package status

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/model"
)

// Endpoint is an address that kubelet or kube-proxy dials, and whether it is adopted as a VIP.
type Endpoint struct {
	Address    netip.AddrPort `json:"address"`
	Name       string         `json:"name"` // that they verify
	Adopted    bool           `json:"adopted"`
	WouldAdopt bool           `json:"wouldAdopt,omitempty"` // in any other mode than observe
	Shared     bool           `json:"shared,omitempty"`     // it counts for those two alone
	Reason     model.Refusal  `json:"reason,omitempty"`
	Meaning    string         `json:"meaning,omitempty"`
	Remedy     string         `json:"remedy,omitempty"`
}

var refusals = map[model.Refusal]struct{ meaning, remedy string }{
	model.AdoptionOff:  {"adoption is off", "set adopt.enabled: true"},
	model.OwnAPIServer: {"it is on this machine, whose programs must keep to their own apiserver", ""},
	model.HeldHere:     {"this machine holds the address for now, and keepalived or kube-vip may check itself through it", ""},
	model.NeverSeen:    {"it has not answered yet, so what it leads to is not known", "check the load balancer at that address"},
	model.EndsTLS:      {"it shows a certificate that is no apiserver's, so it ends TLS and its clients may need it", ""},
	model.OneServer:    {"this node reaches fewer than two apiservers directly", ""},
	model.Unchecked:    {"the apiservers' certificates have not been checked yet", ""},
	model.NameMissing: {
		"fewer than two apiservers have a certificate that its clients would accept for NAME",
		"add NAME to the apiservers' certificates, which with kubeadm is certSANs",
	},
	model.NoServer:   {"no apiserver that its clients would accept can be reached now", ""},
	model.HandedBack: {"a removal has begun; if it does not go ahead, the address is adopted again within 3 minutes", ""},
	model.NoRoom:     {"the node has as many VIPs as it can hold", "remove an extra VIP"},
}

// EndpointsOf describes adoptions.
func EndpointsOf(adoptions []model.Adoption) (endpoints []Endpoint) {
	for _, a := range adoptions {
		text, named := refusals[a.Refusal], strings.NewReplacer("NAME", a.Name)
		e := Endpoint{
			Address: a.Address, Name: a.Name, Adopted: a.Refusal == "", Shared: a.Shared,
			Reason: a.Refusal, Meaning: named.Replace(text.meaning), Remedy: named.Replace(text.remedy),
		}
		if e.Adopted && e.Shared {
			e.Meaning = "for kubelet and kube-proxy alone, as others may dial it for one server or for another name"
		}
		endpoints = append(endpoints, e)
	}
	return endpoints
}

// MarkObserved turns the plan in a report into what would happen, since mode observe carries none of it out.
func (r *Report) MarkObserved() {
	r.VIPs = slices.DeleteFunc(r.VIPs, func(vip VIP) bool { return vip.Kind == model.AdoptedVIP })
	for i := range r.VIPs {
		r.VIPs[i].WouldSteer = true
	}
	for i := range r.Endpoints {
		if e := &r.Endpoints[i]; e.Adopted {
			e.Adopted, e.WouldAdopt, e.Meaning = false, true, "mode observe changes nothing"
		}
	}
}

// Balancers returns the addresses at which a load balancer on this machine may listen.
func (r *Report) Balancers() (addresses []netip.AddrPort) {
	for _, e := range r.Endpoints {
		addresses = append(addresses, e.Address)
	}
	for _, vip := range r.VIPs {
		if vip.Kind == model.AdoptedVIP || vip.Waiting != "" {
			addresses = append(addresses, vip.Address)
		}
	}
	return addresses
}
