package eviction

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// streamsWait lets a stream outlive a fault of 15 s. The rest is the time that a probe
// may take, so a probe that fails after this long began after those 15 s.
const streamsWait = (15 + 3) * time.Second

// Streams decides when a backend's exec, attach and port-forward connections are cut. They cannot
// resume elsewhere, and some clients take their end for success. So an eviction for a
// fault that may pass spares them, and is made again if the fault lasts.
type Streams struct {
	spared bool          // the latest eviction left some
	until  model.Instant // zero until an eviction has left some during this fault
}

// Note takes the end of an eviction.
func (s *Streams) Note(result model.Evicted, now model.Instant) {
	s.spared = result.Streams > 0
	if s.spared && s.until == 0 {
		s.until = now.Add(streamsWait)
	}
}

// Follow takes the ground for an eviction, which is empty if the backend has no fault, and the time of its last failed
// probe. It reports whether an eviction would spare streams. When their wait is over, an eviction is no longer Done.
func (s *Streams) Follow(progress *Progress, ground model.Ground, lastFailure model.Instant) (spares bool) {
	if ground == "" {
		s.until = 0
	}
	mayPass := ground != "" && ground != model.ForeignServer && ground != model.RemovedServer
	spares = mayPass && (s.until == 0 || lastFailure < s.until)
	if s.spared && !spares {
		s.spared = false
		progress.CallOff(Done)
	}
	return spares
}
