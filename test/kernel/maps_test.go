package kernel_test

import (
	"context"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/maps"
)

// The kernel starts a walk over a map anew when the key that it stands on is deleted.
func TestVIPsAreListedOnceWhileOthersComeAndGo(t *testing.T) {
	r := newBareRig(t)
	r.open()
	m := r.pins.Maps()
	vip := func(i int) *maps.VIP { return &maps.VIP{Address: netip.AddrPortFrom(service4.Addr(), uint16(1+i))} }
	for i := range maps.MaxVIPs {
		r.must(m.SetVIP(vip(i)))
	}
	const steady = maps.MaxVIPs / 2
	ctx, stop := context.WithTimeout(t.Context(), time.Second)
	churned := make(chan error)
	defer func() { stop(); r.must(<-churned) }()
	go func() {
		var err error
		for i := 0; ctx.Err() == nil && err == nil; i++ {
			if err = m.DeleteVIP(vip(steady + i%steady).Address); err == nil {
				err = m.SetVIP(vip(steady + (i+steady/2)%steady))
			}
		}
		churned <- err
	}()

	for ctx.Err() == nil {
		vips, err := m.VIPs()
		r.must(err)
		distinct := slices.CompactFunc(slices.Clone(vips), func(a, b *maps.VIP) bool { return a.Address == b.Address })
		r.must(equal("distinct VIPs", len(distinct), len(vips)))
	}
	vips, err := m.VIPs()
	r.must(err)
	r.must(equal("the last of those that stay", vips[steady-1].Address, vip(steady-1).Address))
}

// The programs' clock is the same in every time namespace, and a process's is not.
func TestOrphanedPinsInATimeNamespace(t *testing.T) {
	const inner = "TestAnUnkeptListGivesWayToAnAddressThatWorks"
	output, err := exec.CommandContext(t.Context(), "unshare", "--time", "--monotonic=86400", "--fork", "--kill-child",
		os.Args[0], "-test.v", "-test.run=^"+inner+"$").CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS: "+inner) {
		t.Fatalf("%v\n%s", err, output)
	}
}
