package agent

import (
	"errors"
	"testing"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
)

func TestAGoodCountEndsTheFailureOfTheOneBefore(t *testing.T) {
	var census recentCensus
	census.noteCensus(errors.New("out of file descriptors"), true)
	if census.complete() {
		t.Error("a count that failed passes for complete")
	}
	census.noteCensus(nil, true)
	if !census.complete() {
		t.Errorf("a good count leaves %v", census.unreadable())
	}

	census.sweepErr = sockets.ErrHidden
	census.noteCensus(nil, true)
	if census.complete() {
		t.Error("a count by an index that lacks hidden sockets passes for complete")
	}
}
