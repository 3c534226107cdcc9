package maps

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
)

// BlockedPod is one whose steered dials to a VIP have failed, and whose dials connect
// now that they pass through.
type BlockedPod struct {
	VIP     netip.AddrPort
	PID     int // of the process whose dial failed last
	Command string
}

// BlockedPods returns those of the last hour, some of which may have ended.
func (m *Maps) BlockedPods() ([]BlockedPod, error) {
	now, err := kernelTime()
	if err != nil {
		return nil, err
	}
	var pods []BlockedPod
	if err := eachEntry(m.raw.ApivipPassages, func(key bpf.ApivipPassageKey, passage *bpf.ApivipPassage) {
		if passage.Proven && now < time.Duration(passage.BlockedUntil) {
			pods = append(pods, BlockedPod{decodeEndpoint(key.Vip), int(passage.Tgid), unix.ByteSliceToString(passage.Comm[:])})
		}
	}); err != nil {
		return nil, fmt.Errorf("read which pods are blocked: %w", err)
	}
	slices.SortFunc(pods, func(a, b BlockedPod) int { return cmp.Or(a.PID-b.PID, a.VIP.Compare(b.VIP)) })
	return pods, nil
}
