package sockets

import "testing"

func TestADoubtDuringASweepIsKept(t *testing.T) {
	var tracker Tracker
	store := tracker.beginSweep()
	tracker.Doubt()
	store(nil, 0, nil)
	if tracker.swept {
		t.Error("a sweep that began before the doubt is trusted")
	}
	tracker.beginSweep()(nil, 0, nil)
	if !tracker.swept {
		t.Error("a sweep that began after the doubt is not trusted")
	}
}
