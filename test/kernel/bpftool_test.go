package kernel_test

import (
	"encoding/json"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
)

// An operator must be able to see what the kernel does, with no help from us.
func TestBpftoolReadsItAll(t *testing.T) {
	r := newRig(t)
	r.must(r.path.Apply(usualRoutes(r.v4[:2], nil)[:1]))
	r.node.Dial(service4, 2)

	attached := r.node.Run("bpftool", "cgroup", "show", r.node.Cgroup)
	for _, name := range []string{"connect4", "connect6", "peer4", "peer6", "sockops", "egress"} {
		if !strings.Contains(attached, "apivip_"+name) {
			t.Errorf("no apivip_%s in:\n%s", name, attached)
		}
	}

	type endpoint struct {
		Addr [16]byte
		Port uint16
	}
	address := func(e endpoint) netip.AddrPort { return netip.AddrPortFrom(netip.AddrFrom16(e.Addr).Unmap(), e.Port) }
	var vips []struct {
		Key   endpoint
		Value struct {
			Kind      string
			NodeSlots uint64 `json:"node_slots"`
			Slots     []endpoint
		}
	}
	r.must(json.Unmarshal(r.dump("apivip_vips_v2"), &vips))
	r.must(equal("VIPs", len(vips), 1))
	r.must(equal("the VIP", address(vips[0].Key), service4))
	r.must(equal("its kind", vips[0].Value.Kind, "VIP_SERVICE"))
	r.must(equal("its slots", vips[0].Value.NodeSlots, 0b11))
	r.must(equal("its second backend", address(vips[0].Value.Slots[1]), r.v4[1]))

	var counts []struct {
		Values []struct{ Value int }
	}
	r.must(json.Unmarshal(r.dump("apivip_counters"), &counts))
	steered := 0
	for _, cpu := range counts[0].Values {
		steered += cpu.Value
	}
	r.must(equal("steered", steered, 2))
}

func (r *rig) dump(name string) []byte {
	r.t.Helper()
	return []byte(r.node.Run("bpftool", "map", "dump", "pinned", filepath.Join(r.node.BPFFS, "v2/maps", name)))
}
