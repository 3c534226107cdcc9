package sockets

import (
	"cmp"
	"net/netip"
	"os"
	"slices"

	"github.com/apivip/apivip/controlplane/kernel/local"
	"github.com/apivip/apivip/controlplane/model"
)

// Unprotected returns the clients that no eviction would move, other than this process.
// A client that listens at one of the endpoints is marked as a load balancer.
func (c Census) Unprotected(endpoints ...netip.AddrPort) []model.Client {
	counts := map[model.Client]int{}
	for i := range c.unprotected {
		if s := c.unprotected[i]; s.tag.PID != os.Getpid() {
			counts[model.Client{
				PID: s.tag.PID, Command: s.tag.Command, Address: s.tag.VIP, InPod: s.namespace != c.own,
				ToItself: s.Local.Addr() == s.Remote.Addr(), Multipath: s.tag.Multipath, LeftAlone: string(s.outcome),
			}]++
		}
	}
	if len(counts) == 0 {
		return nil
	}
	listeners, _ := local.ListListeners() // the census would have failed too
	var clients []model.Client
	for client, sockets := range counts {
		client.Sockets, client.Balances = sockets, !client.InPod && listensAt(client.PID, listeners, endpoints)
		clients = append(clients, client)
	}
	slices.SortFunc(clients, func(a, b model.Client) int {
		return cmp.Or(a.PID-b.PID, a.Address.Compare(b.Address), cmp.Compare(a.LeftAlone, b.LeftAlone))
	})
	return clients
}

// listensAt reports whether a process has a listener for one of the addresses.
func listensAt(pid int, listeners local.Listeners, addresses []netip.AddrPort) bool {
	wanted, owners := map[string]uint32{}, map[uint32]descriptor{}
	for _, address := range addresses {
		for _, listener := range listeners.At(address) {
			wanted[linkTo(listener.Inode)] = listener.Inode
		}
	}
	claim(pid, wanted, owners)
	return len(owners) > 0
}
