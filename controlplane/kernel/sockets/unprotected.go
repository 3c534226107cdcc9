package sockets

import (
	"cmp"
	"net/netip"
	"os"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// Unprotected returns the clients that no eviction would move, but for this process. Those
// that listen at one of the endpoints are marked as balancers.
func (c Census) Unprotected(endpoints ...netip.AddrPort) []model.Client {
	counts := map[model.Client]int{}
	for i := range c.unprotected {
		if s := &c.unprotected[i]; s.tag.PID != os.Getpid() {
			counts[model.Client{
				PID: s.tag.PID, Command: s.tag.Command, Address: s.tag.VIP, InPod: s.namespace != c.own,
				ToItself: s.local.Addr() == s.remote.Addr(), Multipath: s.tag.Multipath, LeftAlone: string(s.outcome),
			}]++
		}
	}
	if len(counts) == 0 {
		return nil
	}
	listeners, _ := ListListeners() // the census would have failed too
	var clients []model.Client
	for client, sockets := range counts {
		client.Sockets, client.Balances = sockets, !client.InPod && listeners.heldBy(client.PID, endpoints)
		clients = append(clients, client)
	}
	slices.SortFunc(clients, func(a, b model.Client) int {
		return cmp.Or(a.PID-b.PID, a.Address.Compare(b.Address), cmp.Compare(a.LeftAlone, b.LeftAlone))
	})
	return clients
}
