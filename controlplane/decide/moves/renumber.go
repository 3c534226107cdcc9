package moves

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A connection is dead if the node no longer has its source address, but TCP waits for the address to come back.
// So does apivip, until a new dial shows that the node reaches a server without it. A cut gains nothing before that.

const (
	// A renewal of a DHCP lease may remove the address and add it again within this time.
	addressReturnsWithin = time.Second
	// By this time the clients have given up by themselves.
	lostAddressMatters = 2 * time.Minute
)

type lostAddress struct {
	order   model.MoveOrder
	due     model.Instant
	ordered bool
}

// AddressLost takes an address that this machine has just lost.
func (m *Mover) AddressLost(address netip.Addr, now model.Instant) {
	m.lost = slices.DeleteFunc(m.lost, func(l *lostAddress) bool { return l.order.Source == address })
	order := model.MoveOrder{Purpose: model.Renumber, Source: address, Deadline: now.Add(lostAddressMatters)}
	m.lost = append(m.lost, &lostAddress{order: order, due: now.Add(addressReturnsWithin)})
}

func (m *Mover) renumber(s *View) (orders []model.MoveOrder) {
	m.lost = slices.DeleteFunc(m.lost, func(l *lostAddress) bool { return s.DryRun || s.Now >= l.order.Deadline })
	for _, l := range m.lost {
		s.WakeAt(l.due)
		l.ordered = l.ordered || s.Now >= l.due && s.Redial(l.due, l.order.Source.Is4())
		if l.ordered {
			orders = append(orders, l.order)
		}
	}
	return orders
}
