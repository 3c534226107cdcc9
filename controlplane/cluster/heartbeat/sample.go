package heartbeat

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/apivip/apivip/controlplane/model"
)

// A heartbeat may say how old its server's oldest request can be, as of the time of writing.
// That time is given by the writer's monotonic clock, which lets a reader notice a heartbeat
// that comes twice, or late.
const (
	oldestRequestKey = "apivip.io/oldest-request"
	clockKey         = "apivip.io/clock"

	// A renewal that is later than this after the sample goes without it.
	sampleLasts = 10 * time.Second
	// These limits keep the sums of a reader from overflowing.
	maxOldest = 365 * 24 * time.Hour
	maxClock  = 100 * maxOldest
)

func addSample(lease *coordinationv1.Lease, sample model.Sample, now model.Instant) {
	if since := now.Sub(sample.At); sample.At != 0 && since < sampleLasts {
		lease.Annotations[oldestRequestKey] = (sample.Oldest + since).String()
		lease.Annotations[clockKey] = time.Duration(now).String()
	}
}

// sampleOf takes a sample that cannot be read to be missing.
func sampleOf(lease *coordinationv1.Lease) model.Sample {
	oldest, oldestErr := time.ParseDuration(lease.Annotations[oldestRequestKey])
	at, clockErr := time.ParseDuration(lease.Annotations[clockKey])
	if oldestErr != nil || clockErr != nil || oldest < 0 || oldest > maxOldest || at <= 0 || at > maxClock {
		return model.Sample{}
	}
	return model.Sample{At: model.Instant(at), Oldest: oldest}
}
