package loader

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
	"github.com/apivip/apivip/maps"
)

// Going from one layout to another, forwards or back:
//
//  1. Open shares each map that both layouts have, and makes the rest. The tags, the
//     index and the flows are shared, so open connections can still be found and cut.
//     When it comes from layout 1, Open also copies the VIPs.
//  2. Attach puts the new programs beside the old. Either set alone would do.
//  3. Once the new maps are filled, Retire removes the old links, then the old maps.
//     On an interface where the new packet programs are not attached the old ones
//     stay, and so do their maps, until a later Retire.
//
// No step takes away what traffic needs before the next has provided it, and each
// can be repeated. So wherever the agent dies, either release can carry on.

// otherLayouts returns the directories of all layouts but this build's.
func otherLayouts(dir string) []string {
	return slices.DeleteFunc(numbered(dir, "v"), func(d string) bool { return d == layoutDir(dir) })
}

// The maps of layout 1 whose content this layout keeps under other names.
const (
	layout1VIPs  = "apivip_vips"
	layout1Terms = "apivip_terms"
	layout1Lease = "apivip_node"
)

// mapPins has the path at which each map is pinned, by the map's name.
type mapPins map[string]string

// findMaps finds the maps of all layouts, and prefers this build's. A map whose content
// changes gets a new name, so the name is enough to go by.
func findMaps(dir string) mapPins {
	pins := mapPins{}
	for _, layout := range append([]string{layoutDir(dir)}, otherLayouts(dir)...) {
		entries, _ := os.ReadDir(filepath.Join(layout, "maps")) // a missing directory has no entries
		for _, entry := range entries {
			name := entry.Name()
			if name == layout1Lease {
				name = bpf.ApivipMapApivipLease
			}
			pins[name] = cmp.Or(pins[name], filepath.Join(layout, "maps", entry.Name()))
		}
	}
	return pins
}

// shareMaps pins other layouts' maps in this layout too, unless it has its own.
func shareMaps(dir string, spec *ebpf.CollectionSpec) error {
	for name, pin := range findMaps(dir) {
		own := filepath.Join(mapsDir(dir), name)
		if pin == own || spec.Maps[name] == nil {
			continue
		}
		if err := shareMap(pin, own, spec.Maps[name]); err != nil {
			return fmt.Errorf("take over %s: %w", pin, err)
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func shareMap(from, to string, wanted *ebpf.MapSpec) error {
	theirs, err := ebpf.LoadPinnedMap(from, nil)
	if err != nil {
		return err
	}
	defer theirs.Close()
	fits := wanted.Compatible(theirs) == nil
	if !fits {
		return nil
	}
	ours, err := theirs.Clone() // pinning the original would move its pin
	if err != nil {
		return err
	}
	defer ours.Close()
	return ours.Pin(to)
}

// steersByLayout1 reports whether layout 1 has the VIPs in force, because nothing of this layout is attached yet.
func steersByLayout1(dir string, pins mapPins) bool {
	return pins[layout1VIPs] != "" && !exists(linksDir(dir))
}

// importVIPs copies the VIPs that layout 1 holds. An agent then inherits its
// predecessor's routes, as it does when the layout stays the same.
func importVIPs(pins mapPins, into *maps.Maps) error {
	vips, err := ebpf.LoadPinnedMap(pins[layout1VIPs], nil)
	if err != nil {
		return err
	}
	defer vips.Close()
	if pins[layout1Terms] == "" { // as in release 0.1.0
		return into.ImportLayout1(vips, nil)
	}
	terms, err := ebpf.LoadPinnedMap(pins[layout1Terms], nil)
	if err != nil {
		return err
	}
	defer terms.Close()
	return into.ImportLayout1(vips, terms)
}

// Retire removes what other layouts left, but for their programs on the interfaces
// that still need them. Call it once this layout is attached and its maps are filled.
func (p *Pins) Retire(needed func(index int) bool) error {
	var errs []error
	for _, other := range otherLayouts(p.dir) {
		errs = append(errs, p.retire(other, needed))
	}
	return errors.Join(errs...)
}

func (p *Pins) retire(layout string, needed func(index int) bool) error {
	var kept bool
	replaced := numbered(filepath.Join(layout, "links"), "")
	for _, dir := range numbered(filepath.Join(layout, "interfaces"), "") {
		index, _ := strconv.Atoi(filepath.Base(dir))
		if pins, _ := os.ReadDir(dir); len(pins) > 0 && needed(index) {
			kept = true
		} else {
			replaced = append(replaced, dir)
		}
	}
	if !kept {
		return removeLayout(layout)
	}
	for _, dir := range replaced {
		if err := removePins(dir); err != nil {
			return err
		}
	}
	return dropVIPs(p.dir, layout)
}

// vipsPrefix starts the name of the map of VIPs, and of no other, in every layout.
const vipsPrefix = prefix + "vip"

// dropVIPs empties another layout's map of VIPs, which no agent updates any more.
// Its programs then translate the flows under way, and let new ones pass through.
// A map that this layout shares is still updated, and stays as it is.
func dropVIPs(dir, layout string) error {
	pins, err := os.ReadDir(filepath.Join(layout, "maps"))
	for _, pin := range pins {
		if name := pin.Name(); strings.HasPrefix(name, vipsPrefix) && !exists(filepath.Join(mapsDir(dir), name)) {
			err = errors.Join(err, emptyMap(filepath.Join(layout, "maps", name)))
		}
	}
	if err != nil {
		return fmt.Errorf("empty the VIPs in %s: %w", layout, err)
	}
	return nil
}

// emptyMap needs to know nothing of the keys or values.
func emptyMap(pin string) error {
	m, err := ebpf.LoadPinnedMap(pin, nil)
	if err != nil {
		return err
	}
	defer m.Close()
	for {
		key, err := m.NextKeyBytes(nil)
		if key == nil {
			return err
		}
		if err := m.Delete(key); err != nil {
			return err
		}
	}
}
