package model

import (
	"net/netip"
	"slices"
	"time"
)

// HeartbeatPeriod is the longest time between renewals of a report. A new sample renews it
// sooner. Every renewal goes to every agent, twice.
const HeartbeatPeriod = time.Minute

// Health is what the agent beside an apiserver says of it.
type Health string

// The states that a report can give.
const (
	Ready         Health = "ready"
	Unready       Health = "unready"
	MemberRemoved Health = "removed"
)

// Cause says why an apiserver is not ready.
type Cause string

// The causes.
const (
	CauseRemoved  Cause = "etcd-member-removed"
	CauseEtcd     Cause = "etcd-unreachable"
	CauseFailing  Cause = "apiserver-failing"
	CauseFrozen   Cause = "apiserver-frozen"
	CauseStopping Cause = "apiserver-stopping" // it may still be finishing requests
)

// Report is the content of a heartbeat.
type Report struct {
	Node    string
	Address netip.AddrPort
	Health  Health
	Cause   Cause // when ready, it is empty or CauseRemoved: the server works through another etcd member

	// An incarnation is one run of the reporting agent. Its sequence rises with each
	// change, and not with a renewal. Incarnations have no order.
	Incarnation string
	Sequence    uint64
}

// Delivery is how a report reached us.
type Delivery string

// The deliveries. Only a change counts as evidence, since the others may be of any age.
const (
	Listed  Delivery = "listed"
	Renewed Delivery = "renewed"
	Changed Delivery = "changed" // on a watch that had seen what came before
)

// Reported brings another agent's heartbeat, or our own.
type Reported struct {
	Report   Report
	Delivery Delivery
	Via      netip.AddrPort
	Picture  *Picture // nil if it has none
	Sample   Sample
	// Age is set for a heartbeat that was listed. It compares two machines' clocks, so it is only a guess.
	Age time.Duration
}

// Claimed has the addresses that all the heartbeats give for their servers.
type Claimed struct{ Claims []Claim }

// Claim is the addresses in one heartbeat. There is always a first address, which is the report's.
type Claim struct {
	Node      string
	Addresses []netip.AddrPort
}

// Located gives this machine's own addresses.
type Located struct{ Addresses []netip.Addr }

// Heartbeat is what this agent should publish, and through which backends to
// try. Its sequence is zero while there is nothing to say.
type Heartbeat struct {
	Report    Report
	Addresses []netip.AddrPort // its server's addresses, besides the one in the report
	Picture   *Picture         // nil while this agent has no current snapshot of the cluster
	Sample    Sample
	Via       []netip.AddrPort
}

// Same reports whether two heartbeats have the same content.
func (h Heartbeat) Same(other Heartbeat) bool {
	return h.Report == other.Report && h.Sample == other.Sample && slices.Equal(h.Addresses, other.Addresses) && h.Picture.Same(other.Picture)
}
