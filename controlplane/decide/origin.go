package decide

import (
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// origin is how a backend came to be known, and why it is still remembered.
type origin struct {
	sources    []model.Source // the sources that name it now
	discovered bool           // some source other than a seed has named it, now or before
	listed     bool           // the EndpointSlice lists it
	served     bool           // it is one of the last-known-good

	absentFor    time.Duration // how long it has been unreachable while another backend was healthy
	droppedSince model.Instant // when its Service stopped listing it
}

func (o *origin) recall(r model.Remembered) {
	*o = origin{discovered: r.Discovered, listed: r.Listed, served: true, absentFor: r.AbsentFor}
}

func (o *origin) clearSources() { o.sources = nil }

func (o *origin) namedBy(source model.Source) {
	if !slices.Contains(o.sources, source) {
		o.sources = append(o.sources, source)
	}
	o.discovered = o.discovered || source != model.SourceSeed
}

func (o *origin) allSources() []model.Source {
	sources := slices.Clone(o.sources)
	if o.served {
		sources = append(sources, model.SourceState)
	}
	return sources
}

func (o *origin) noteListed(listed bool)     { o.listed = listed }
func (o *origin) noteServed()                { o.served = true }
func (o *origin) notePresent()               { o.absentFor = 0 }
func (o *origin) noteAbsent(d time.Duration) { o.absentFor += d }

func (o *origin) noteDropped(dropped bool, now model.Instant) {
	if !dropped {
		o.droppedSince = 0
	} else if o.droppedSince == 0 {
		o.droppedSince = now
	}
}
