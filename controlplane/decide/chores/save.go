package chores

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const saveRetry = 2 * time.Second

// saving has the memory written to disk whenever it changes, one write at a time.
type saving struct {
	latest  model.Memory  // what the latest Save was given
	retryAt model.Instant // zero unless the file lacks that
}

func newSaving(start Start) *saving {
	s := &saving{latest: start.Memory}
	if start.Damaged && len(start.Memory.Backends) > 0 {
		s.retryAt = start.Now
	}
	return s
}

func (s *saving) take(a *agenda, event model.Event) {
	if e, ok := event.(model.Saved); ok {
		end[model.Save](a)
		if e.Failed {
			s.retryAt = a.now.Add(saveRetry)
		}
	}
}

func (s *saving) plan(a *agenda, plan *model.Plan) {
	if !running[model.Save](a) && (!plan.Memory.Equal(s.latest) || s.retryAt != 0 && a.roughlyReached(s.retryAt)) {
		s.latest, s.retryAt = plan.Memory, 0
		start(a, model.Save{Memory: plan.Memory})
	}
}
