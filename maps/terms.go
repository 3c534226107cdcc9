package maps

import (
	"fmt"
	"net/netip"

	"github.com/apivip/apivip/bpf"
)

// Terms say when a dial to a VIP is steered, and when it is left alone.
type Terms struct {
	Works       bool // the address answers without us
	Needed      bool // kubelet dials it
	Shadows     bool // it is steered although a program listens there
	EveryPod    bool // and not plain ones alone
	Healthy     bool // its backends pass their probes, so a failed dial is the pod's own
	DaemonsOnly bool // other programs' dials than kubelet's and kube-proxy's are left alone
	Adopted     bool // the first release knows no such kind, so it is stored as an extra VIP

	Distant SlotSet // these serve only when all others have failed
}

func (m *Maps) setTerms(vip netip.AddrPort, t Terms) error {
	return m.raw.ApivipTerms.Put(encodeEndpoint(vip), bpf.ApivipTerms{
		Works: t.Works, Needed: t.Needed, Shadows: t.Shadows, EveryPod: t.EveryPod, Healthy: t.Healthy, DaemonsOnly: t.DaemonsOnly, Adopted: t.Adopted,
		Distant: uint64(t.Distant),
	})
}

// terms gives the zero value for a VIP that the first release pinned.
func (m *Maps) terms(vip bpf.ApivipEndpoint) (Terms, error) {
	var t bpf.ApivipTerms
	if m.raw.ApivipTerms == nil {
		return Terms{}, nil
	}
	err := unlessMissing(m.raw.ApivipTerms.Lookup(vip, &t))
	return Terms{
		Works: t.Works, Needed: t.Needed, Shadows: t.Shadows, EveryPod: t.EveryPod, Healthy: t.Healthy, DaemonsOnly: t.DaemonsOnly, Adopted: t.Adopted,
		Distant: SlotSet(t.Distant),
	}, err
}

// SetRootCgroup names the cgroup that the backstops are on.
func (m *Maps) SetRootCgroup(id uint64) error {
	var baseline bpf.ApivipBaseline
	err := m.raw.ApivipBaseline.Lookup(only, &baseline)
	if baseline.RootCgroup = id; err == nil {
		err = m.raw.ApivipBaseline.Put(only, baseline)
	}
	if err != nil {
		return fmt.Errorf("set the root cgroup: %w", err)
	}
	return nil
}
