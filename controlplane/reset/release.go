package reset

import (
	"errors"
	"net/netip"

	"github.com/apivip/apivip/maps"
)

// Release cuts the connections behind these flows of the packet path, which is
// about to stop translating them. Their clients then dial again, and do not hang.
func (n Node) Release(flows []maps.Flow) error {
	type identity struct {
		link            int
		client, dialled netip.AddrPort
	}
	guests, rescues := map[identity]bool{}, map[[2]netip.AddrPort]bool{}
	for i := range flows {
		switch f := &flows[i]; {
		case !f.Live():
		case f.Rescued:
			rescues[[2]netip.AddrPort{f.Dialled, f.Backend}] = true
		default:
			guests[identity{f.Link, f.Client, f.Dialled}] = true
		}
	}
	_, err := n.resetGuests(func(f *maps.Flow) bool { return guests[identity{f.Link, f.Client, f.Dialled}] })
	for pair := range rescues {
		_, socketsErr := n.resetSockets(Target{Backend: pair[1], rescuedFrom: pair[0]})
		err = errors.Join(err, socketsErr)
	}
	return err
}
