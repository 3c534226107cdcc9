package heartbeat

import (
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

func TestASampleAgesUntilItIsWritten(t *testing.T) {
	taken := model.Sample{At: model.Instant(time.Hour), Oldest: time.Second}
	for since, want := range map[time.Duration]model.Sample{
		4 * time.Second:       {At: taken.At.Add(4 * time.Second), Oldest: 5 * time.Second},
		model.HeartbeatPeriod: {}, // a plain renewal
	} {
		lease := encode(model.Report{}, "", time.Now())
		if addSample(lease, taken, taken.At.Add(since)); sampleOf(lease) != want {
			t.Errorf("written after %s: got %+v, want %+v", since, sampleOf(lease), want)
		}
	}
}

func TestASampleThatMakesNoSenseIsMissing(t *testing.T) {
	for _, texts := range [][2]string{{"", ""}, {"1s", ""}, {"-1s", "1h"}, {"1s", "0s"}, {"soon", "1h"}, {"2000000h", "1h"}, {"1s", "2000000h"}} {
		lease := encode(model.Report{}, "", time.Now())
		lease.Annotations[oldestRequestKey], lease.Annotations[clockKey] = texts[0], texts[1]
		if got := sampleOf(lease); got != (model.Sample{}) {
			t.Errorf("%q: got %+v", texts, got)
		}
	}
}
