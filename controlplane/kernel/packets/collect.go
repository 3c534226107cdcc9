package packets

import (
	"errors"
	"net/netip"
	"time"

	"github.com/apivip/apivip/maps"
)

// lingers is how long a flow is kept after its last packet. An open flow is never collected.
var lingers = map[maps.Phase]time.Duration{
	maps.Opening: 30 * time.Second, // a later SYN creates the flow again
	maps.Closed:  10 * time.Second, // for a last FIN that is sent again
	maps.Closing: 5 * time.Minute,  // longer than TCP waits between two tries
	maps.Stopped: 5 * time.Minute,  // for a guest that missed its RST
}

// Collect removes the flows that have ended and will have expired after the time ahead.
//
// It also cuts those that have been stranded. The node routes a rescued flow's
// packets to the first backend before they are translated, and so holds them back once
// that backend no longer answers ARP. Two calls in a row must see this before a flow is cut.
func (p *Path) Collect(ahead time.Duration) error {
	if err := p.open(false); p.packets == nil {
		return err
	}
	flows, err := p.packets.Flows().All()
	var (
		stranded []maps.Flow
		before   = p.unresolved
	)
	p.unresolved = map[netip.Addr]bool{}
	unresolved := func(addr netip.Addr) bool {
		if _, known := p.unresolved[addr]; !known {
			p.unresolved[addr] = isUnresolved(addr)
		}
		return p.unresolved[addr]
	}
	for i := range flows {
		flow := &flows[i]
		if linger, ends := lingers[flow.Phase]; ends && flow.Idle+ahead > linger {
			err = errors.Join(err, p.packets.Flows().Remove(flow))
		} else if first := flow.Dialled.Addr(); flow.Link == 0 && flow.Live() && unresolved(first) && before[first] && answers(flow) {
			stranded = append(stranded, *flow)
		}
	}
	if len(stranded) == 0 {
		return err
	}
	if cutErr := p.Cut(stranded); cutErr != nil { // the flows stay, so that the next call tries again
		return errors.Join(err, cutErr)
	}
	return errors.Join(err, p.remove(stranded))
}

// answers reports whether the flow's present backend answers ARP. If it does not
// either, this node may be the one that is cut off.
func answers(flow *maps.Flow) bool { return !isUnresolved(flow.Backend.Addr()) }
