package maps_test

import (
	"fmt"
	gomaps "maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
	"github.com/google/go-cmp/cmp"

	"github.com/apivip/apivip/bpf"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

// Pinned maps outlive the release that made them. So the files in testdata never
// change: a new layout gets a new one, and a map that differs gets a new name.
func TestLayoutIsAsReleased(t *testing.T) {
	spec, err := bpf.LoadApivip()
	if err != nil {
		t.Fatal(err)
	}
	packet, err := bpf.LoadPacket()
	if err != nil {
		t.Fatal(err)
	}
	gomaps.Copy(spec.Maps, packet.Maps)
	delete(spec.Maps, ".rodata") // not pinned
	var lines []string
	for _, name := range slices.Sorted(gomaps.Keys(spec.Maps)) {
		m := spec.Maps[name]
		lines = append(lines, fmt.Sprintf("%s %s[%d] flags=%d key=%s value=%s\n", name, m.Type, m.MaxEntries, m.Flags, describe(m.Key), describe(m.Value)))
	}

	samples, _ := filepath.Glob("testdata/v*/layout.txt")
	own := fmt.Sprintf("testdata/v%d/layout.txt", maps.Layout)
	if !slices.Contains(samples, own) {
		t.Fatalf("there is no %s; it would hold:\n%s", own, strings.Join(lines, ""))
	}
	for _, sample := range samples {
		content, err := os.ReadFile(sample)
		if err != nil {
			t.Fatal(err)
		}
		released := slices.Collect(strings.Lines(string(content)))
		if diff := cmp.Diff(released, lines); sample == own && diff != "" {
			t.Errorf("the maps have changed within layout %d (-released +now):\n%s", maps.Layout, diff)
		}
		for _, old := range released {
			name, _, _ := strings.Cut(old, " ")
			if spec.Maps[name] != nil && !slices.Contains(lines, old) {
				t.Errorf("%s differs from the one in %s, and needs a new name", name, sample)
			}
		}
	}
}

func describe(t btf.Type) string {
	var parts []string
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		for _, member := range t.Members {
			parts = append(parts, fmt.Sprintf("%s@%d:%s", member.Name, member.Offset.Bytes(), describe(member.Type)))
		}
	case *btf.Enum:
		for _, value := range t.Values {
			parts = append(parts, fmt.Sprintf("%s=%d", value.Name, value.Value))
		}
	case *btf.Array:
		return fmt.Sprintf("%dx%s", t.Nelems, describe(t.Type))
	case *btf.Int:
		return fmt.Sprint(t.Size)
	}
	return "{" + strings.Join(parts, " ") + "}"
}

func TestTheCoreKnowsTheLimits(t *testing.T) {
	spec, err := bpf.LoadApivip()
	if err != nil {
		t.Fatal(err)
	}
	vips := int(spec.Maps[bpf.ApivipMapApivipVips].MaxEntries)
	if vips != maps.MaxVIPs || maps.MaxVIPs != model.MaxVIPs || maps.MaxBackends != model.MaxBackends {
		t.Errorf("the kernel takes %d VIPs and %d backends, the core %d and %d", vips, maps.MaxBackends, model.MaxVIPs, model.MaxBackends)
	}
}
