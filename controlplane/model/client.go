package model

import "net/netip"

// Client is one process's connections to one address, which no eviction would move.
type Client struct {
	PID     int // zero if no process could be found
	Command string
	Address netip.AddrPort // the address that it dialled
	Sockets int

	InPod     bool
	ToItself  bool // both ends have the same IP address
	Balances  bool // the process is a load balancer, so its connections carry other clients' traffic
	Multipath bool
	// LeftAlone is the connect hook's reason, as the metrics name it. It is empty where
	// the hook did not see the dial.
	LeftAlone string
}
