package clusterwide

import (
	"fmt"
	"strings"
	"testing"
)

func TestFailuresAreGrouped(t *testing.T) {
	f := failures{}
	f.add("no space left", "c")
	f.add("apivip: kubelet needs the VIP;\napivip: revert it\n", "b")
	f.add("apivip: kubelet needs the VIP;\napivip: revert it\n", "a")
	const want = "on a, b: kubelet needs the VIP;\n  revert it\non c: no space left"
	if got := fmt.Sprint(f.join(nil)); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestReportIsBounded(t *testing.T) {
	f := failures{}
	for i := range 5000 {
		f.add(fmt.Sprint("process ", i, strings.Repeat(" and so on", 400)), fmt.Sprint("node-", i))
	}
	got := fmt.Sprint(f.join(nil))
	if len(got) > 12_000 || !strings.Contains(got, "and 4940 more") {
		t.Errorf("the report has %d bytes, and ends in %q", len(got), got[max(0, len(got)-200):])
	}
}
