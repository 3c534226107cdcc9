package loader

import (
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

// shareMaps pins other layouts' maps in this layout too, unless it has its own.
// A map whose content changes gets a new name, so the name is enough to go by.
func shareMaps(dir string, spec *ebpf.CollectionSpec) error {
	for name, wanted := range spec.Maps {
		if !strings.HasPrefix(name, prefix) {
			continue // a program's constants
		}
		if pin := findPin(dir, name); pin != "" {
			if err := shareMap(pin, filepath.Join(mapsDir(dir), name), wanted); err != nil {
				return fmt.Errorf("take over %s: %w", pin, err)
			}
		}
	}
	return nil
}

// findPin returns the path of a map's pin, in this layout or else in another. It is empty if there is none.
func findPin(dir, name string) string {
	pins := []string{filepath.Join(mapsDir(dir), name)}
	for _, other := range otherLayouts(dir) {
		pins = append(pins, filepath.Join(other, "maps", name))
	}
	if name == bpf.ApivipMapApivipLease {
		pins = append(pins, layout1Pin(dir, "apivip_node")) // the same map, under its old name
	}
	if i := slices.IndexFunc(pins, exists); i >= 0 {
		return pins[i]
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func shareMap(from, to string, wanted *ebpf.MapSpec) error {
	if from == to {
		return nil
	}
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

func layout1Pin(dir, name string) string { return filepath.Join(dir, "v1", "maps", name) }

// steersByLayout1 reports whether layout 1 has the VIPs in force, because nothing of this layout is attached yet.
func steersByLayout1(dir string) bool {
	return exists(layout1Pin(dir, "apivip_vips")) && !exists(linksDir(dir))
}

// importVIPs copies the VIPs that layout 1 holds. An agent then inherits its
// predecessor's routes, as it does when the layout stays the same.
func importVIPs(dir string, into *maps.Maps) error {
	vips, err := ebpf.LoadPinnedMap(layout1Pin(dir, "apivip_vips"), nil)
	if err != nil {
		return err
	}
	defer vips.Close()
	terms, err := ebpf.LoadPinnedMap(layout1Pin(dir, "apivip_terms"), nil)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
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
