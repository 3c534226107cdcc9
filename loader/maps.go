package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
	"github.com/apivip/apivip/maps"
)

// pinByName makes the loader reuse each map's pin, or else create and pin the map. A map
// without our prefix holds a program's constants, and is not pinned.
func pinByName(spec *ebpf.CollectionSpec) {
	for name, m := range spec.Maps {
		if strings.HasPrefix(name, prefix) {
			m.Pinning = ebpf.PinByName
		}
	}
}

func pinnedIn(dir string) *ebpf.CollectionOptions {
	return &ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: mapsDir(dir)}}
}

// Inspect opens the pinned maps for reading, with no lock, and changes nothing.
// The error is os.ErrNotExist if there are none.
func Inspect(dir string) (*maps.Maps, error) {
	if _, err := os.Stat(mapsDir(dir)); errors.Is(err, os.ErrNotExist) && len(otherLayouts(dir)) > 0 {
		return nil, fmt.Errorf("the maps in %s were pinned by another release of apivip: use that release's binary", dir)
	}
	var raw bpf.ApivipMaps
	if err := openPinned(dir, map[string]**ebpf.Map{
		bpf.ApivipMapApivipVipsV2:   &raw.ApivipVipsV2,
		bpf.ApivipMapApivipLease:    &raw.ApivipLease,
		bpf.ApivipMapApivipTags:     &raw.ApivipTags,
		bpf.ApivipMapApivipRotors:   &raw.ApivipRotors,
		bpf.ApivipMapApivipCounters: &raw.ApivipCounters,
		bpf.ApivipMapApivipBaseline: &raw.ApivipBaseline,
		bpf.ApivipMapApivipCautions: &raw.ApivipCautions,
		bpf.ApivipMapApivipIndex:    &raw.ApivipIndex,
		bpf.ApivipMapApivipMissed:   &raw.ApivipMissed,
		bpf.ApivipMapApivipWatched:  &raw.ApivipWatched,
	}); err != nil {
		raw.Close()
		return nil, err
	}
	return maps.New(raw), nil
}

// InspectFlows is Inspect for the packet path's maps.
func InspectFlows(dir string) (*maps.Flows, error) {
	var raw bpf.PacketMaps
	if err := openPinned(dir, map[string]**ebpf.Map{
		bpf.PacketMapApivipFlows:   &raw.ApivipFlows,
		bpf.PacketMapApivipReplies: &raw.ApivipReplies,
		bpf.PacketMapApivipPackets: &raw.ApivipPackets,
		bpf.PacketMapApivipExits:   &raw.ApivipExits,
	}); err != nil {
		raw.Close()
		return nil, err
	}
	return maps.NewFlows(raw), nil
}

func openPinned(dir string, targets map[string]**ebpf.Map) (err error) {
	for name, target := range targets {
		if *target, err = ebpf.LoadPinnedMap(filepath.Join(mapsDir(dir), name), nil); err != nil {
			return fmt.Errorf("open %s in %s: %w", name, mapsDir(dir), err)
		}
	}
	return nil
}
