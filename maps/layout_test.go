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
// change: further maps get a new file, and a map that differs gets a new name and layout.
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

	samples, _ := filepath.Glob("testdata/v*/*.txt")
	var own []string
	for _, sample := range samples {
		content, err := os.ReadFile(sample)
		if err != nil {
			t.Fatal(err)
		}
		for old := range strings.Lines(string(content)) {
			name, _, _ := strings.Cut(old, " ")
			if filepath.Dir(sample) == fmt.Sprintf("testdata/v%d", maps.Layout) {
				own = append(own, old)
			}
			if spec.Maps[name] != nil && !slices.Contains(lines, old) {
				t.Errorf("%s differs from the one in %s, and needs a new name", name, sample)
			}
		}
	}
	slices.Sort(own)
	if diff := cmp.Diff(own, lines); diff != "" {
		t.Errorf("the maps are not those of layout %d (-testdata +now):\n%s", maps.Layout, diff)
		t.Logf("they are:\n%s", strings.Join(lines, ""))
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
	vips := int(spec.Maps[bpf.ApivipMapApivipVipsV2].MaxEntries)
	if vips != maps.MaxVIPs || maps.MaxVIPs != model.MaxVIPs || maps.MaxBackends != model.MaxBackends {
		t.Errorf("the kernel takes %d VIPs and %d backends, the core %d and %d", vips, maps.MaxBackends, model.MaxVIPs, model.MaxBackends)
	}
}
