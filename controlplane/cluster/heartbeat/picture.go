package heartbeat

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/apivip/apivip/controlplane/model"
)

// Besides its report, a heartbeat may carry the server's other addresses and a snapshot of the
// cluster. An annotation that cannot be read is treated as missing, and the report still counts.
const (
	addressesKey = "apivip.io/other-addresses"
	pictureKey   = "apivip.io/picture"

	maxAddresses   = 16
	maxPictureSize = 32 << 10
)

type picture struct {
	Nodes           int              `json:"nodes,omitempty"`
	Service         []netip.AddrPort `json:"service"`
	Listed          []netip.AddrPort `json:"listed,omitempty"`
	ListedVersion   uint64           `json:"listedVersion"`
	Machines        []machine        `json:"machines,omitempty"`
	MachinesVersion uint64           `json:"machinesVersion"`
	Identities      []netip.AddrPort `json:"identities,omitempty"`
	Hosts           []machine        `json:"hosts,omitempty"`
	Doubted         []netip.AddrPort `json:"doubted,omitempty"`
}

type machine struct {
	Name         string       `json:"name"`
	Addresses    []netip.Addr `json:"addresses"`
	Drain        string       `json:"drain,omitempty"`
	DrainRequest string       `json:"drainRequest,omitempty"`
	Zone         string       `json:"zone,omitempty"`
}

// describe adds the server's other addresses and the cluster snapshot to a Lease.
func describe(lease *coordinationv1.Lease, h model.Heartbeat) {
	var addresses []string
	for _, address := range h.Addresses[:min(len(h.Addresses), maxAddresses)] {
		addresses = append(addresses, address.String())
	}
	if len(addresses) > 0 {
		lease.Annotations[addressesKey] = strings.Join(addresses, ",")
	}
	if p := h.Picture; p != nil {
		toWire := func(m model.Machine) machine { return machine(m) }
		text, err := json.Marshal(picture{
			Nodes: p.Nodes, Service: p.Service, Listed: p.Listed, ListedVersion: p.ListedVersion, Identities: p.Identities,
			Machines: convert(p.Machines, toWire), MachinesVersion: p.MachinesVersion, Hosts: convert(p.Hosts, toWire), Doubted: p.Doubted,
		})
		if err == nil && len(text) <= maxPictureSize {
			lease.Annotations[pictureKey] = string(text)
		}
	}
}

func claimOf(lease *coordinationv1.Lease, r model.Report) model.Claim {
	claim := model.Claim{Node: r.Node, Addresses: []netip.AddrPort{r.Address}}
	for _, text := range strings.SplitN(lease.Annotations[addressesKey], ",", maxAddresses) {
		if address, err := netip.ParseAddrPort(text); err == nil && plain(address) && !slices.Contains(claim.Addresses, address) {
			claim.Addresses = append(claim.Addresses, address)
		}
	}
	return claim
}

func pictureOf(lease *coordinationv1.Lease) *model.Picture {
	var p picture
	if text := lease.Annotations[pictureKey]; len(text) > maxPictureSize || json.Unmarshal([]byte(text), &p) != nil || !p.valid() {
		return nil
	}
	toModel := func(m machine) model.Machine { return model.Machine(m) }
	return &model.Picture{
		Nodes: p.Nodes, Service: p.Service, Listed: p.Listed, ListedVersion: p.ListedVersion, Identities: p.Identities,
		Machines: convert(p.Machines, toModel), MachinesVersion: p.MachinesVersion, Hosts: convert(p.Hosts, toModel), Doubted: p.Doubted,
	}
}

// valid accepts only values that the API would have accepted, and that the state file can store.
func (p picture) valid() bool {
	badMachine := func(m machine) bool {
		return len(validation.IsDNS1123Subdomain(m.Name)) > 0 || !isWord(m.Zone) || !isWord(m.DrainRequest) || m.Drain != "" && len(validation.IsQualifiedName(m.Drain)) > 0
	}
	badAddress := func(a netip.AddrPort) bool { return !plain(a) }
	return p.Nodes >= 0 && p.Nodes <= model.MaxNodes && (len(p.Service) == 1 || len(p.Service) == 2) &&
		!slices.ContainsFunc(slices.Concat(p.Service, p.Listed), badAddress) && !slices.ContainsFunc(slices.Concat(p.Machines, p.Hosts), badMachine)
}

func plain(address netip.AddrPort) bool { return model.Dialable(address) && !address.Addr().Is4In6() }

func convert[From, To any](items []From, f func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, f(item))
	}
	return converted
}
