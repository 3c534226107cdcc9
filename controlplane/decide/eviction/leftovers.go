package eviction

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// leftoversLast limits the warnings about a backend that stays out of use, because nothing
// tells the core when the connections that were left have ended.
const leftoversLast = time.Hour

// Leftovers is what a backend's latest eviction could not reset. It is dropped when the
// backend is in a route again, since those connections then do no harm.
type Leftovers struct {
	result model.Evicted
	until  model.Instant
}

// Note takes the end of an eviction.
func (l *Leftovers) Note(result model.Evicted, now model.Instant) {
	*l = Leftovers{result: result, until: now.Add(leftoversLast)}
}

// Warnings describes what was left.
func (l *Leftovers) Warnings(now model.Instant) (warnings []model.Warning) {
	if now >= l.until {
		return nil
	}
	backend := l.result.Eviction.Backend
	if l.result.Error != "" {
		failure := problem.EvictionBlind
		if l.result.Failed {
			failure = problem.EvictionFailed
		}
		warnings = append(warnings, model.NewWarning(failure.About(backend), "the eviction of "+backend.String()+" failed: "+l.result.Error))
	}
	if l.result.Multipath != "" {
		message := l.result.Multipath + " uses MPTCP, so its connection to the evicted backend " + backend.String() + " could not be reset"
		warnings = append(warnings, model.NewWarning(problem.MPTCPClient.About(backend), message))
	}
	return warnings
}
