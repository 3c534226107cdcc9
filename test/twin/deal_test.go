package main

import "testing"

// A replay command names its faults, so each name must lead back to its own kind.
func TestNamesRoundTrip(t *testing.T) {
	for _, kinds := range [][]kind{nil, catalogue} {
		parsed, err := parseKinds(plan{kinds: kinds}.names())
		if err != nil || len(parsed) != len(kinds) {
			t.Fatalf("%d kinds came back as %d: %v", len(kinds), len(parsed), err)
		}
		for i, k := range kinds {
			if parsed[i].about != k.about {
				t.Errorf("%s names two kinds", k.name)
			}
		}
	}
	if _, err := parseKinds("reboot,no-such-fault"); err == nil {
		t.Error("an unknown name is accepted")
	}
}
