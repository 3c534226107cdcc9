package packet

import (
	"errors"
	"net/netip"
	"time"

	"github.com/apivip/apivip/maps"
)

// CollectEvery is how often Collect should be called.
const CollectEvery = 2 * time.Second

// lingers is how long a flow is kept after its last packet. An open one stays for good.
var lingers = map[maps.Phase]time.Duration{
	maps.Opening: 30 * time.Second, // a later SYN makes it anew
	maps.Closed:  10 * time.Second, // for a last FIN that is sent again
	maps.Closing: 5 * time.Minute,  // longer than TCP waits between two tries
	maps.Evicted: 5 * time.Minute,  // for a guest that missed its RST
}

// Collect removes the flows that have ended, as they will stand after ahead.
//
// It also cuts those that have been stranded. The node routes a rescued flow's
// packets to the first backend before we turn them round, and so holds them back
// once that one no longer answers ARP.
func (p *Path) Collect(ahead time.Duration) error {
	if err := p.open(false); p.packets == nil {
		return err
	}
	flows, err := p.packets.Flows().All()
	var (
		stranded   []maps.Flow
		unresolved = map[netip.Addr]bool{}
	)
	for i := range flows {
		flow := &flows[i]
		if linger, ends := lingers[flow.Phase]; ends && flow.Idle+ahead > linger {
			err = errors.Join(err, p.packets.Flows().Remove(flow))
		} else if first := flow.Dialled.Addr(); flow.Link == 0 && flow.Live() {
			if _, known := unresolved[first]; !known {
				unresolved[first] = isUnresolved(first)
			}
			if unresolved[first] {
				stranded = append(stranded, *flow)
			}
		}
	}
	return errors.Join(err, p.drop(stranded))
}
