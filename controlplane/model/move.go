package model

import (
	"net/netip"
	"time"
)

// Purpose is why connections are moved although no server has failed.
type Purpose string

// The purposes.
const (
	Protect  Purpose = "protect"   // they were made before the VIP was steered
	Unstick  Purpose = "unstick"   // they were made before the VIP was steered, and their balancer has stopped answering
	Balance  Purpose = "balance"   // their server has more than its share
	HandBack Purpose = "hand-back" // apivip is about to be removed, and they belong on their balancer
	Renumber Purpose = "renumber"  // the node has lost the address that they came from
)

// MoveOrder has connections cut, so that they dial again. Renumber takes those of every program, and the
// others those of rebalance.commands. Unless the purpose is Renumber or Unstick, each is cut only once it is known to have no request open.
type MoveOrder struct {
	Purpose  Purpose
	VIP      netip.AddrPort // the VIP that they dialled; Balance covers all VIPs
	Source   netip.Addr     // for Renumber, the address that was lost
	Spread   time.Duration  // each connection is first considered within this time
	Deadline Instant        // whatever has not been moved by then stays
	// Seed chooses the connections for Balance. An order that is tried again has the same seed.
	Seed uint64
}

// Moved is the result of a MoveOrder. Each order gets exactly one, unless it is called off.
type Moved struct {
	Order    MoveOrder
	Sockets  int
	Finished bool // no connection is left to move
}

// Connection is a connection that may be moved for balance.
type Connection struct {
	ID      uint64
	Backend netip.AddrPort
	Choices []netip.AddrPort // where a new dial of its process could go, sorted
}

// AddressLost tells that an address was removed from one of this machine's interfaces.
type AddressLost struct{ Address netip.Addr }

// HandBackWanted names the adopted addresses that work without apivip, which is about to be removed.
type HandBackWanted struct{ VIPs []netip.AddrPort }

// Zoned gives the zone of this machine's Node, which may have none.
type Zoned struct{ Zone string }
