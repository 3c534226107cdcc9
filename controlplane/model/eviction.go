package model

import (
	"net/netip"
	"time"
)

// Force says how an eviction came about.
type Force string

// The forces.
const (
	Hard  Force = "hard"  // the backend cannot answer again: at once
	Soft  Force = "soft"  // it might: jittered, spaced, and paused after a shared failure
	Paced Force = "paced" // it is draining: each socket at a quiet moment
)

// Ground is the kind of reason for an eviction.
type Ground string

// The grounds.
const (
	ForeignServer  Ground = "foreign"
	RemovedServer  Ground = "removed"
	SilentServer   Ground = "silent"
	StoppingServer Ground = "stopping"
	UnreadyServer  Ground = "unready"
	FrozenServer   Ground = "frozen"
	FailingServer  Ground = "failing"
	DrainedServer  Ground = "drained"
)

// Grounds lists those on which an eviction of this force can come.
func (f Force) Grounds() []Ground {
	switch f {
	case Hard:
		return []Ground{ForeignServer, RemovedServer, SilentServer}
	case Soft:
		return []Ground{ForeignServer, RemovedServer, StoppingServer, UnreadyServer, FrozenServer, FailingServer}
	default:
		return []Ground{DrainedServer}
	}
}

// Eviction orders a reset of every socket that reached a backend through a VIP.
type Eviction struct {
	Pool    Pool
	Backend netip.AddrPort
	Force   Force
	Ground  Ground
	Reason  string
	Witness netip.AddrPort // the backend that worked while this one did not
	DryRun  bool           // the mode forbids it: record it, and touch nothing

	// A paced one comes to each socket within Spread, and cuts what is left at Deadline.
	Spread   time.Duration
	Deadline Instant
}

// Evicted is the end of an Eviction. Each gets exactly one, unless it is called off.
type Evicted struct {
	Eviction  Eviction
	Sockets   int
	Failed    bool   // some sockets may have been missed
	Error     string // what went wrong, even if no retry could fix it
	Multipath string // a process whose MPTCP connection could not be reset
}

// Swept tells of the early connections that a scan of the node's sockets has found.
type Swept struct {
	Backends []netip.AddrPort // that have new ones, of which an earlier eviction did not know
	Early    []netip.AddrPort // all the VIPs to which rebalance.commands have some
	Failed   bool             // or the index is still incomplete, so the scan has to be repeated
}

func (Evicted) event() {}
func (Swept) event()   {}
