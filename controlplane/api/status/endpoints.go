package status

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// Endpoint is an address that kubelet or kube-proxy dials, and whether it is adopted as a VIP.
type Endpoint struct {
	Address    netip.AddrPort  `json:"address"`
	Name       string          `json:"name"` // the name that they verify
	Adopted    bool            `json:"adopted"`
	WouldAdopt bool            `json:"wouldAdopt,omitempty"` // the mode is observe, and any other mode would adopt it
	Shared     bool            `json:"shared,omitempty"`     // only kubelet and kube-proxy are steered
	Reason     problem.Refusal `json:"reason,omitempty"`
	Meaning    string          `json:"meaning,omitempty"`
	Remedy     string          `json:"remedy,omitempty"`
}

// EndpointsOf describes adoptions.
func EndpointsOf(adoptions []model.Adoption) (endpoints []Endpoint) {
	for _, a := range adoptions {
		reason := a.Refusal.Explain(a.Name)
		e := Endpoint{
			Address: a.Address, Name: a.Name, Adopted: a.Refusal == "", Shared: a.Shared,
			Reason: a.Refusal, Meaning: reason.Meaning, Remedy: reason.Remedy,
		}
		if e.Adopted && e.Shared {
			e.Meaning = "only for kubelet and kube-proxy, because other programs may dial it to reach one server or another name"
		}
		endpoints = append(endpoints, e)
	}
	return endpoints
}

// MarkObserved marks the VIPs and adoptions in a report as hypothetical, because mode observe does not carry out the plan.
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
