package model

import (
	"net/netip"
	"time"
)

// Force says how an eviction came about.
type Force string

// The forces.
const (
	Hard  Force = "hard"  // the backend cannot answer again, so its connections are reset at once
	Soft  Force = "soft"  // the backend might recover, so the reset is jittered, spaced, and paused after a shared failure
	Paced Force = "paced" // the backend is draining, so each connection is reset at a quiet moment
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

// Grounds lists the grounds on which an eviction of this force can be ordered.
func (f Force) Grounds() []Ground {
	switch f {
	case Hard:
		return []Ground{ForeignServer, RemovedServer, SilentServer}
	case Soft:
		return []Ground{ForeignServer, RemovedServer, StoppingServer, UnreadyServer, FrozenServer, FailingServer}
	default:
		return []Ground{DrainedServer, StoppingServer}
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
	// SparesStreams leaves each exec, attach and port-forward open, because the fault may pass.
	SparesStreams bool

	// A paced eviction first considers each socket within Spread, and cuts whatever is left at Deadline.
	Spread   time.Duration
	Deadline Instant
}

// Evicted is the result of an Eviction. Each eviction gets exactly one, unless it is called off.
type Evicted struct {
	Eviction  Eviction
	Sockets   int
	Streams   int    // that were spared
	Failed    bool   // some sockets may have been missed
	Error     string // what went wrong, even if no retry could fix it
	Multipath string // a process whose MPTCP connection could not be reset
}

// Swept tells of the early connections that a scan of the node's sockets has found.
type Swept struct {
	Backends []netip.AddrPort // the backends with early connections that an earlier eviction did not know of
	Early    []netip.AddrPort // all the VIPs to which rebalance.commands have early connections
	Failed   bool             // the scan failed or the index is still incomplete, so the scan has to be repeated
}
