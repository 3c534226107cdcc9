package watches

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// Choices is where a watch could go. While it is empty, the watches stay where they are.
type Choices struct {
	Good  []Backend // the best of the backends that pass their probes
	Spare []Backend // healthy, but draining or only a second address

	// These count only while no backend is good.
	Fallback  netip.AddrPort // the node's own endpoint
	Answering []Backend      // they fail their probes, but take connections
}

// Backend is one address of an apiserver.
type Backend struct {
	Address netip.AddrPort
	Node    string // empty if unknown
	Drained bool
}

func (b Backend) sameServer(other Backend) bool {
	return b.Address == other.Address || b.Node != "" && b.Node == other.Node
}

func indexOf(backends []Backend, address netip.AddrPort) int {
	return slices.IndexFunc(backends, func(b Backend) bool { return b.Address == address })
}

// pick moves a watch only to a better place, as a node hears nothing from a watch that is moving.
func (w *Watches) pick(c Choices, now model.Instant) {
	switch {
	case len(c.Good) > 0:
		first := w.keepOrPick(w.via[0], c.goodOrStaying(w.via[0]), w.via[1])
		w.via[0] = first.Address
		w.pickSecond(first, c, now)
	case c.Fallback.IsValid():
		w.via = [2]netip.AddrPort{c.Fallback}
	case len(c.Answering) > 0 && !w.via[0].IsValid():
		w.via[0] = w.keepOrPick(w.via[0], c.Answering, w.via[1]).Address
	}
}

// pickSecond leaves the second watch where it is if there is no other server to go to. If it shares
// the first watch's backend, it waits until that watch is up, and other agents have moved theirs too.
func (w *Watches) pickSecond(first Backend, c Choices, now model.Instant) {
	candidates := c.Good
	if !first.Drained {
		candidates = c.goodOrStaying(w.via[1])
	}
	others := slices.DeleteFunc(slices.Clone(candidates), first.sameServer)
	if len(others) > 0 && (w.via[1] != w.via[0] || w.state[0] == established && now >= w.PaidAt()) {
		w.via[1] = w.keepOrPick(w.via[1], others, netip.AddrPort{}).Address
	}
}

// goodOrStaying lets a watch stay on a spare backend. Otherwise each drain would move
// the watches, and the nodes could miss the news of its end.
func (c Choices) goodOrStaying(current netip.AddrPort) []Backend {
	if i := indexOf(c.Spare, current); i >= 0 {
		return append([]Backend{c.Spare[i]}, c.Good...)
	}
	return c.Good
}

// keepOrPick returns the current backend if it is among the candidates. Otherwise it returns a
// random candidate, and the one to avoid only if there is no other.
func (w *Watches) keepOrPick(current netip.AddrPort, candidates []Backend, avoid netip.AddrPort) Backend {
	if i := indexOf(candidates, current); i >= 0 {
		return candidates[i]
	}
	others := slices.DeleteFunc(slices.Clone(candidates), func(b Backend) bool { return b.Address == avoid })
	if len(others) > 0 {
		candidates = others
	}
	return candidates[w.random.IntN(len(candidates))]
}
