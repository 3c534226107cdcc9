package decide

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// Surplus chooses the connections of one node that move for balance, and no more than evenness
// needs. It is not safe for concurrent use.
//
// A node with at least one connection for each server evens out its own connections. Most nodes
// have fewer, so they go by chance: each connection leaves with the probability that would bring
// its server down to an even share of the whole cluster's load.
type Surplus struct {
	excess map[string]map[netip.AddrPort]int // how far each backend is over its share, among connections with the same choices
	drawn  map[uint64]netip.AddrPort         // by connection
}

// NewSurplus takes the order, the backends of the plan that gave it, and the node's connections.
func NewSurplus(node string, order model.MoveOrder, backends []model.Backend, connections []model.Connection) *Surplus {
	s := &Surplus{excess: map[string]map[netip.AddrPort]int{}, drawn: map[uint64]netip.AddrPort{}}
	groups, loads := map[string][]model.Connection{}, map[netip.AddrPort]float64{}
	for _, c := range connections {
		groups[groupOf(c)] = append(groups[groupOf(c)], c)
	}
	for _, b := range backends {
		loads[b.Address] = b.Load
	}
	for key, group := range groups {
		switch choices := group[0].Choices; {
		case len(choices) == 0:
		case len(group) >= len(choices):
			s.excess[key] = excessOf(node, group)
		default:
			for _, c := range group {
				s.drawn[c.ID] = draw(c, loads, chance(node, order.Seed, c.ID))
			}
		}
	}
	return s
}

func groupOf(c model.Connection) string { return fmt.Sprint(c.Choices) }

// chance returns a number below 1, which is always the same for the same arguments.
func chance(text string, seed, id uint64) float64 {
	for _, letter := range text {
		seed = seed*31 + uint64(letter)
	}
	mixed := rand.NewPCG(seed, id).Uint64()
	return rand.New(rand.NewPCG(mixed, mixed)).Float64()
}

// excessOf returns how far each backend is over its share. If the connections do not
// divide evenly, each node gives the remainder to different servers.
func excessOf(node string, group []model.Connection) map[netip.AddrPort]int {
	ranked := slices.SortedFunc(slices.Values(group[0].Choices), func(a, b netip.AddrPort) int {
		return cmp.Compare(chance(node+a.String(), 0, 0), chance(node+b.String(), 0, 0))
	})
	excess := map[netip.AddrPort]int{}
	for i, c := range group {
		excess[c.Backend]++
		excess[ranked[i%len(ranked)]]--
	}
	return excess
}

// draw returns where a connection goes, or the zero address if it stays. A connection that
// is on none of its choices, such as one in another zone, always goes.
func draw(c model.Connection, loads map[netip.AddrPort]float64, lot float64) netip.AddrPort {
	if !slices.Contains(c.Choices, c.Backend) {
		return c.Choices[int(lot*float64(len(c.Choices)))]
	}
	var share, lacking float64
	for _, choice := range c.Choices {
		share += loads[choice] / float64(len(c.Choices))
	}
	for _, choice := range c.Choices {
		lacking += max(0, share-loads[choice])
	}
	load := loads[c.Backend]
	if load <= share {
		return netip.AddrPort{}
	}
	leaving := (load - share) / load
	for _, choice := range c.Choices {
		lot -= leaving * max(0, share-loads[choice]) / lacking
		if lot < 0 {
			return choice
		}
	}
	return netip.AddrPort{}
}

// Destination returns where a connection should go now. It is invalid if the connection may stay.
func (s *Surplus) Destination(c model.Connection) netip.AddrPort {
	excess := s.excess[groupOf(c)]
	if excess[c.Backend] <= 0 {
		return s.drawn[c.ID]
	}
	return slices.MinFunc(c.Choices, func(a, b netip.AddrPort) int { return excess[a] - excess[b] })
}

// Claim counts a connection as moved to its Destination.
func (s *Surplus) Claim(c model.Connection) {
	if excess := s.excess[groupOf(c)]; excess[c.Backend] > 0 {
		excess[s.Destination(c)]++
		excess[c.Backend]--
	}
}
