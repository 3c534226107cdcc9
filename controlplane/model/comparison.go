package model

import (
	"net/netip"
	"slices"
)

// OwnEndpoint gives the addresses of the server in kubelet's kubeconfig. A node need not have one.
type OwnEndpoint struct{ Addresses []netip.AddrPort }

// Comparison orders a check of whether some backends show the same live data as a reference.
// The zero value is no order.
type Comparison struct {
	References []netip.AddrPort // the first that gives a steady answer is used
	Backends   []netip.AddrPort
	InUse      []netip.AddrPort // those of Backends that have clients, for which a difference needs more proof
	Began      Instant
}

// Requests returns how many requests the comparison takes if all goes
// well. A reference needs no comparison with itself.
func (c Comparison) Requests() int {
	if len(c.References) == 0 {
		return 0
	}
	if others := len(slices.DeleteFunc(slices.Clone(c.Backends), func(b netip.AddrPort) bool { return b == c.References[0] })); others > 0 {
		return others + 1
	}
	return 0
}

// Compared is the end of a Comparison. A backend that gave no answer is in neither list.
type Compared struct {
	Comparison      Comparison
	Reference       netip.AddrPort // invalid if none could be used
	Same, Different []netip.AddrPort
}
