package sockets

import (
	"net/netip"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/apivip/apivip/maps"
)

// guestGrace is how long the kernel is given to answer a busy guest that missed its
// RST. That covers its first retransmissions.
const guestGrace = time.Second

// Release cuts the connections behind these flows of the packet path, which is
// about to stop translating them. Their clients then dial again, and do not hang.
func (n Node) Release(flows []maps.Flow) error {
	type identity struct {
		link            int
		client, dialled netip.AddrPort
	}
	guests, rescues := map[identity]bool{}, map[[2]netip.AddrPort]bool{}
	var linger time.Duration
	for i := range flows {
		switch f := &flows[i]; {
		case !f.Live():
		case f.Rescued:
			rescues[[2]netip.AddrPort{f.Dialled, f.Backend}] = true
		default:
			guests[identity{f.Link, f.Client, f.Dialled}] = true
			if _, err := netlink.LinkByIndex(f.Link); err == nil { // otherwise the guest has gone
				linger = guestGrace
			}
		}
	}
	var (
		sockets    sync.WaitGroup
		socketsErr error
	)
	sockets.Go(func() {
		for pair := range rescues {
			_, err := n.cutSockets(Target{Backend: pair[1], rescuedFrom: pair[0]}, resetBatch)
			socketsErr = joinErrors(socketsErr, err)
		}
	})
	_, err := n.cutGuests(func(f *maps.Flow) bool { return guests[identity{f.Link, f.Client, f.Dialled}] }, resetBatch)
	time.Sleep(linger)
	sockets.Wait()
	return joinErrors(err, socketsErr)
}
