package loader

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
	"github.com/apivip/apivip/maps"
)

// pinByName returns the options with which a spec's maps reuse their pins, or else are created and
// pinned. A map without our prefix holds a program's constants, and is not pinned.
func pinByName(dir string, spec *ebpf.CollectionSpec) ebpf.CollectionOptions {
	for name, m := range spec.Maps {
		if strings.HasPrefix(name, prefix) {
			m.Pinning = ebpf.PinByName
		}
	}
	return ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: mapsDir(dir)}}
}

// Inspect opens the pinned maps for reading, with no lock, and changes nothing.
// The error is os.ErrNotExist if there are none.
func Inspect(dir string) (*maps.Maps, error) {
	pins := findMaps(dir)
	old := steersByLayout1(dir, pins)
	if old {
		delete(pins, bpf.ApivipMapApivipVipsV2) // so that the VIPs are imported into a map that is not pinned
	} else if pins[bpf.ApivipMapApivipVipsV2] == "" && len(otherLayouts(dir)) > 0 {
		return nil, fmt.Errorf("the maps in %s were pinned by a later release of apivip: use that release's binary", dir)
	}
	var raw bpf.ApivipMaps
	err := openPinned(dir, pins, bpf.LoadApivip, map[string]**ebpf.Map{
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
	})
	m := maps.New(raw)
	if err == nil && old {
		err = importVIPs(pins, m)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// InspectFlows is Inspect for the packet path's maps.
func InspectFlows(dir string) (*maps.Flows, error) {
	pins := findMaps(dir)
	if pins[bpf.PacketMapApivipFlows] == "" {
		return nil, fmt.Errorf("the packet path has no maps in %s: %w", dir, os.ErrNotExist)
	}
	var raw bpf.PacketMaps
	if err := openPinned(dir, pins, bpf.LoadPacket, map[string]**ebpf.Map{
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

// openPinned opens each map where it is pinned. Beside layout 1, a map that has no pin is made empty and unpinned.
func openPinned(dir string, pins mapPins, load func() (*ebpf.CollectionSpec, error), targets map[string]**ebpf.Map) error {
	load = sync.OnceValues(load)
	open := func(name string) (*ebpf.Map, error) {
		if pins[name] != "" || pins[layout1VIPs] == "" {
			// If no pin was found, the kernel tells whether it is missing or forbidden.
			return ebpf.LoadPinnedMap(cmp.Or(pins[name], filepath.Join(mapsDir(dir), name)), nil)
		}
		spec, err := load()
		if err != nil {
			return nil, err
		}
		return ebpf.NewMap(spec.Maps[name])
	}
	for name, target := range targets {
		m, err := open(name)
		if err != nil {
			return fmt.Errorf("open %s in %s: %w", name, mapsDir(dir), err)
		}
		*target = m
	}
	return nil
}
