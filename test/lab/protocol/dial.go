package protocol

import (
	"net/netip"
	"time"
)

// DialOptions describes a batch of dials from one process.
type DialOptions struct {
	// To also chooses the socket's family: ::ffff:a.b.c.d gets AF_INET6.
	To      netip.AddrPort
	Count   int           // default 1
	Timeout time.Duration // of each dial; default 3 s

	Concurrent bool // all at once, and not one after the other
	Background bool // answer at once, with the dials still Pending
	Hold       bool // keep the connections open, and note how they end
	Stream     bool // Hold, and keep sending to a server that echoes
	UDP        bool // a dial is OK once a datagram has been echoed
	NoPeer     bool // leave Peer out: to find it takes a walk over all sockets
}

// DialerQuestion asks for more dials or, if it names none, for all so far.
type DialerQuestion struct {
	Dial *DialOptions
}

// Dial is what became of one dial.
type Dial struct {
	Outcome  Outcome
	Took     time.Duration
	Local    netip.AddrPort
	PeerName netip.AddrPort // what getpeername says
	Peer     netip.AddrPort // where the packets go; never IPv4-mapped
	// Unrouted is for a dial that was Unreachable before it sent a packet.
	Unrouted bool

	// For a connection that is held:
	End      Outcome // Pending while it is open
	EndedAt  time.Time
	Received int64 // bytes
}

// Dials are in the order in which they were asked for.
type Dials []Dial

// ByPeer counts the dials that reached each real peer.
func (dials Dials) ByPeer() map[netip.AddrPort]int {
	counts := map[netip.AddrPort]int{}
	for _, dial := range dials {
		if dial.Outcome == OK {
			counts[dial.Peer]++
		}
	}
	return counts
}

// Failed returns the dials that have ended in an error.
func (dials Dials) Failed() Dials {
	var failed Dials
	for _, dial := range dials {
		if dial.Outcome != OK && dial.Outcome != Pending {
			failed = append(failed, dial)
		}
	}
	return failed
}
