package heartbeat

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/apivip/apivip/controlplane/model"
)

// A heartbeat may give an upper bound on the age of its server's oldest request, as of the time
// of writing. That time is read from the writer's monotonic clock, which lets a reader notice
// a heartbeat that arrives twice or late.
const (
	oldestRequestKey = "apivip.io/oldest-request"
	clockKey         = "apivip.io/clock"

	// A renewal leaves out a sample that is older than this.
	sampleLasts = 10 * time.Second
	// These limits keep a reader's sums from overflowing.
	maxOldest = 365 * 24 * time.Hour
	maxClock  = 100 * maxOldest
)

func addSample(lease *coordinationv1.Lease, sample model.Sample, now model.Instant) {
	if since := now.Sub(sample.At); sample.At != 0 && since < sampleLasts {
		lease.Annotations[oldestRequestKey] = (sample.Oldest + since).String()
		lease.Annotations[clockKey] = time.Duration(now).String()
	}
}

// sampleOf treats a sample that cannot be read as missing.
func sampleOf(lease *coordinationv1.Lease) model.Sample {
	oldest, oldestErr := time.ParseDuration(lease.Annotations[oldestRequestKey])
	at, clockErr := time.ParseDuration(lease.Annotations[clockKey])
	if oldestErr != nil || clockErr != nil || oldest < 0 || oldest > maxOldest || at <= 0 || at > maxClock {
		return model.Sample{}
	}
	return model.Sample{At: model.Instant(at), Oldest: oldest}
}
