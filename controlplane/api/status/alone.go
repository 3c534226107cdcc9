package status

import "github.com/apivip/apivip/controlplane/model/problem"

// LeftAlone counts the dials to a VIP that were not steered for one reason, since
// the node booted.
type LeftAlone struct {
	Reason  string `json:"reason"`
	Dials   uint64 `json:"dials"`
	Meaning string `json:"meaning"`
}

// LeftAloneOf lists the reasons that have occurred, given the dials with each outcome.
func LeftAloneOf[Outcome ~string](outcomes map[Outcome]uint64) (alone []LeftAlone) {
	for _, reason := range problem.LeftAlone {
		if dials := outcomes[Outcome(reason.Code)]; dials > 0 {
			alone = append(alone, LeftAlone{Reason: reason.Code, Dials: dials, Meaning: reason.Meaning})
		}
	}
	return alone
}
