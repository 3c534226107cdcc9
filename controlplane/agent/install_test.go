package agent

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestARelapseStartsTheProofAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		// It works but for a moment in every twenty seconds, for five minutes.
		working := func() bool {
			return time.Since(began) > 5*time.Minute || time.Since(began)%(20*time.Second) > time.Second
		}

		waitProven(t.Context(), working, provenAfter)

		if took := time.Since(began); took < 5*time.Minute+provenAfter || took > 6*time.Minute {
			t.Errorf("it was proven after %s", took)
		}
	})
}
