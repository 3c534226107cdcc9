package maps

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
)

// BlockedPod is a pod whose steered dials to a VIP have failed, and whose dials connect
// now that they pass through.
type BlockedPod struct {
	VIP     netip.AddrPort
	PID     int // of the process whose dial last passed through
	Command string
	// AffectsNewPods says that, because of this pod, new pods' dials to the VIP pass through too.
	AffectsNewPods bool
}

// BlockedPods returns the pods that still count as blocked. Some of them may have exited.
func (m *Maps) BlockedPods() ([]BlockedPod, error) {
	now := kernelTime()
	causes := map[bpf.ApivipPodKey]bool{}
	cautionsErr := eachEntry(m.raw.ApivipCautions, func(vip bpf.ApivipEndpoint, caution *bpf.ApivipCaution) {
		causes[bpf.ApivipPodKey{Vip: vip, Netns: caution.Cause}] = now < time.Duration(caution.Until)
	})
	var pods []BlockedPod
	podsErr := eachEntry(m.raw.ApivipPods, func(key bpf.ApivipPodKey, pod *bpf.ApivipPod) {
		if now < time.Duration(pod.BlockedUntil) || pod.BlockedUntil != 0 && causes[key] {
			pods = append(pods, BlockedPod{decodeEndpoint(key.Vip), int(pod.Tgid), unix.ByteSliceToString(pod.Comm[:]), causes[key]})
		}
	})
	if err := errors.Join(cautionsErr, podsErr); err != nil {
		return nil, fmt.Errorf("read which pods are blocked: %w", err)
	}
	slices.SortFunc(pods, func(a, b BlockedPod) int { return cmp.Or(a.PID-b.PID, a.VIP.Compare(b.VIP)) })
	return pods, nil
}

// SteerNewPods ends the effect that blocked pods have on new ones, until another pod fails.
func (m *Maps) SteerNewPods() error {
	return setEntries(m.raw.ApivipCautions, map[bpf.ApivipEndpoint]bpf.ApivipCaution{})
}
