package state

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/apivip/apivip/controlplane/model"
)

func FuzzDecode(f *testing.F) {
	content, err := os.ReadFile("testdata/v1/state.json")
	must(f, err)
	f.Add(content)
	f.Add([]byte(`{"version": 1, "service": ["[::1]:1"], "backends": [{"address": "1.0.0.0:1"}]}`))
	for content := range damaged {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		memory, err := decode(content)
		if err != nil {
			if !memory.Equal(model.Memory{}) || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Errorf("refused with %q, and %+v", err, memory)
			}
			return
		}
		// `restore` makes VIPs of the Service addresses with no one to ask.
		addresses := slices.Clone(memory.Service)
		for _, b := range slices.Concat(memory.Backends, memory.Extras) {
			if addresses = append(addresses, b.Address); b.AbsentFor < 0 {
				t.Errorf("%v has been absent for %v", b.Address, b.AbsentFor)
			}
		}
		if len(memory.Service) > 2 || slices.ContainsFunc(addresses, func(a netip.AddrPort) bool {
			return !a.IsValid() || a.Port() == 0 || a.Addr().IsUnspecified() || a.Addr().Zone() != ""
		}) {
			t.Errorf("accepted %q", addresses)
		}
		checkRoundTrip(t, memory)
	})
}

// Names come from the cluster. None may change what else the file says.
func FuzzNames(f *testing.F) {
	f.Add("cp-1", "apivip.io/drain")
	f.Add(`", "removed": true, "x": "`, "\x1b[2J\n")
	f.Fuzz(func(t *testing.T, node, drain string) {
		if utf8.ValidString(node) && utf8.ValidString(drain) { // the API has no other text
			checkRoundTrip(t, model.Memory{Backends: []model.Remembered{{Address: at("192.0.2.11:6443"), Node: node, Drain: drain}}})
		}
	})
}

func checkRoundTrip(t *testing.T, memory model.Memory) {
	content, err := encode(memory)
	must(t, err)
	if again, err := decode(content); err != nil || !again.Equal(memory) {
		t.Errorf("%+v reads back as %+v, %v", memory, again, err)
	}
}
