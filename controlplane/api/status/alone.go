package status

import "github.com/apivip/apivip/maps"

// LeftAlone counts the dials to a VIP that were not steered for one reason, since
// the node booted.
type LeftAlone struct {
	Reason  maps.Outcome `json:"reason"`
	Dials   uint64       `json:"dials"`
	Meaning string       `json:"meaning"`
}

var reasons = []LeftAlone{
	{Reason: maps.OwnNetfilter, Meaning: "the pod has a mesh, a firewall or NAT of its own"},
	{Reason: maps.Nested, Meaning: "it came from a container or a network namespace within a pod"},
	{Reason: maps.SteeringFailed, Meaning: "the pod, or an earlier one on this node, could not reach the backends"},
	{Reason: maps.OutOfScope, Meaning: "it came from a pod, and that VIP is for the node alone"},
	{Reason: maps.Listener, Meaning: "another program listens at that address"},
	{Reason: maps.Orphaned, Meaning: "no agent was running to update the backends"},
	{Reason: maps.NoBackend, Meaning: "the VIP had no backend, or was waiting"},
}

// LeftAloneOf picks the reasons that have occurred.
func LeftAloneOf(counts maps.SocketCounters) (alone []LeftAlone) {
	for _, reason := range reasons {
		if reason.Dials = counts.Outcomes[reason.Reason]; reason.Dials > 0 {
			alone = append(alone, reason)
		}
	}
	return alone
}
