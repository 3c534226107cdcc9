package status

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// Server is one apiserver, with all of its backends. A backend whose Node is unknown
// counts as a server of its own.
type Server struct {
	Node        string           `json:"node,omitempty"`
	State       model.State      `json:"state"`
	Addresses   []netip.AddrPort `json:"addresses"` // the first address is the one that gives the server its state
	Connections int              `json:"connections"`
}

// A server has the first of these states that any of its backends has.
var precedence = []model.State{model.Active, model.Draining, model.Removed, model.Down, model.Standby}

// byServer groups backends by server, and sorts each group by precedence.
func byServer(backends []Backend) (groups [][]Backend) {
	for _, b := range backends {
		if i := slices.IndexFunc(groups, func(group []Backend) bool { return b.Node != "" && group[0].Node == b.Node }); i >= 0 {
			groups[i] = append(groups[i], b)
		} else {
			groups = append(groups, []Backend{b})
		}
	}
	for _, group := range groups {
		slices.SortStableFunc(group, func(a, b Backend) int { return slices.Index(precedence, a.State) - slices.Index(precedence, b.State) })
	}
	return groups
}

// Leading returns for each server the backend that gives it its state.
func Leading(backends []model.Backend) (leading []Backend) {
	var all []Backend
	for _, b := range backends {
		all = append(all, Backend{Address: b.Address, Node: b.Node, State: b.State, Reason: b.Reason})
	}
	for _, group := range byServer(all) {
		leading = append(leading, group[0])
	}
	return leading
}

func serversOf(backends []Backend) []Server {
	servers := []Server{}
	for _, group := range byServer(backends) {
		server := Server{Node: group[0].Node, State: group[0].State}
		for _, b := range group {
			server.Addresses = append(server.Addresses, b.Address)
			server.Connections += b.Connections
		}
		servers = append(servers, server)
	}
	return servers
}
