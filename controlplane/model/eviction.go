package model

import "net/netip"

// Force says how an eviction came about.
type Force string

// The forces.
const (
	Hard Force = "hard" // the backend cannot answer again: at once
	Soft Force = "soft" // it might: jittered, rationed, and paused after a shared failure
)

// Eviction orders a reset of every socket that reached a backend through a VIP.
type Eviction struct {
	Backend netip.AddrPort
	Force   Force
	Reason  string
	Witness netip.AddrPort // the backend that worked while this one did not
	DryRun  bool           // the mode forbids it: record it, and touch nothing
}

// Evicted is the end of an Eviction. Each gets exactly one.
type Evicted struct {
	Eviction Eviction
	Sockets  int
	Failed   bool // some sockets may have been missed
}

func (Evicted) event() {}
