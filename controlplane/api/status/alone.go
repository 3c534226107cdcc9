package status

import (
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/maps"
)

// LeftAlone counts the dials to a VIP that were not steered for one reason, since
// the node booted.
type LeftAlone struct {
	Reason  maps.Outcome `json:"reason"`
	Dials   uint64       `json:"dials"`
	Meaning string       `json:"meaning"`
}

// LeftAloneOf lists the reasons that have occurred.
func LeftAloneOf(counts maps.SocketCounters) (alone []LeftAlone) {
	for _, reason := range problem.LeftAlone {
		outcome := maps.Outcome(reason.Code)
		if dials := counts.Outcomes[outcome]; dials > 0 {
			alone = append(alone, LeftAlone{Reason: outcome, Dials: dials, Meaning: reason.Meaning})
		}
	}
	return alone
}
