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

// describe adds the server's other addresses and the cluster snapshot to a Lease.
func describe(lease *coordinationv1.Lease, h model.Heartbeat) {
	var addresses []string
	for _, address := range h.Addresses[:min(len(h.Addresses), maxAddresses)] {
		addresses = append(addresses, address.String())
	}
	if len(addresses) > 0 {
		lease.Annotations[addressesKey] = strings.Join(addresses, ",")
	}
	if h.Picture != nil {
		text, err := json.Marshal(h.Picture)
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
	var p model.Picture
	if text := lease.Annotations[pictureKey]; len(text) > maxPictureSize || json.Unmarshal([]byte(text), &p) != nil || !valid(p) {
		return nil
	}
	return &p
}

// valid accepts only values that the API would have accepted, and that the state file can store.
func valid(p model.Picture) bool {
	badMachine := func(m model.Machine) bool {
		return len(validation.IsDNS1123Subdomain(m.Name)) > 0 || !isWord(m.Zone) || !isWord(m.DrainRequest) || m.Drain != "" && len(validation.IsQualifiedName(m.Drain)) > 0
	}
	badAddress := func(a netip.AddrPort) bool { return !plain(a) }
	return p.Nodes >= 0 && p.Nodes <= model.MaxNodes && (len(p.Service) == 1 || len(p.Service) == 2) &&
		!slices.ContainsFunc(slices.Concat(p.Service, p.Listed), badAddress) && !slices.ContainsFunc(slices.Concat(p.Machines, p.Hosts), badMachine)
}

func plain(address netip.AddrPort) bool { return model.Dialable(address) && !address.Addr().Is4In6() }
