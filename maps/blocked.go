package maps

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/ebpf"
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
	const batch = 64
	var (
		pods   []BlockedPod
		cursor ebpf.MapBatchCursor
		keys   = make([]bpf.ApivipPassageKey, batch)
		values = make([]bpf.ApivipPassage, batch)
	)
	now, err := kernelTime()
	for err == nil {
		var n int
		n, err = m.raw.ApivipPassages.BatchLookup(&cursor, keys, values, nil)
		for i, passage := range values[:n] {
			if passage.Proven && now < time.Duration(passage.BlockedUntil) {
				pods = append(pods, BlockedPod{decodeEndpoint(keys[i].Vip), int(passage.Tgid), unix.ByteSliceToString(passage.Comm[:])})
			}
		}
	}
	if !errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil, fmt.Errorf("read which pods are blocked: %w", err)
	}
	slices.SortFunc(pods, func(a, b BlockedPod) int { return cmp.Or(a.PID-b.PID, a.VIP.Compare(b.VIP)) })
	return pods, nil
}
