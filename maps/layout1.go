package maps

import (
	"errors"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// vipV1 and termsV1 are the two values in which layout 1 stored a VIP.
type (
	vipV1 struct {
		_     uint32 // the lock
		Kind  Kind
		Pool  uint32
		_     uint32
		Node  SlotSet
		Pods  SlotSet
		_     SlotSet // the IPv4 slots
		Slots [MaxBackends]bpf.ApivipEndpoint
	}
	termsV1 struct {
		Works, Needed, Shadows, EveryPod, Healthy, DaemonsOnly, Adopted bool

		_       uint8
		Distant SlotSet
	}
)

// ImportLayout1 copies the VIPs from the maps of layout 1. Release 0.1.0 had no map of
// terms, so that may be nil.
func (m *Maps) ImportLayout1(vips, terms *ebpf.Map) error {
	var errs []error
	err := eachEntry(vips, func(key bpf.ApivipEndpoint, old *vipV1) {
		var t termsV1
		if terms != nil {
			errs = append(errs, unlessMissing(terms.Lookup(key, &t)))
		}
		v := &VIP{
			Address: decodeEndpoint(key), Kind: old.Kind, Pool: old.Pool,
			Slots: decodeSlots(&old.Slots), Node: old.Node, Pods: old.Pods, Distant: t.Distant,
			Terms: Terms{t.Works, t.Needed, t.Shadows, t.EveryPod, t.Healthy, t.DaemonsOnly},
		}
		if t.Adopted {
			v.Kind = Adopted
		}
		errs = append(errs, m.SetVIP(v))
	})
	return wrap("import the VIPs of layout 1", errors.Join(append(errs, err)...))
}
