package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
)

// Going from one layout to another, forwards or back:
//
//  1. Open shares each map that both layouts have, and makes the rest. The tags
//     of open sockets come along this way.
//  2. Attach puts the new programs beside the old. Either set alone would do.
//  3. Once the new maps are filled, Retire removes the old links, then the old maps.
//
// No step takes away what traffic needs before the next has provided it, and each
// can be repeated. So wherever the agent dies, either release can carry on.

// otherLayouts returns the directories of all layouts but this build's.
func otherLayouts(dir string) []string {
	return slices.DeleteFunc(numbered(dir, "v"), func(d string) bool { return d == layoutDir(dir) })
}

// shareMaps pins in this layout those maps of others that it lacks. A map whose
// content changes gets a new name, so the name is enough to go by.
func shareMaps(dir string, spec *ebpf.CollectionSpec) error {
	for _, other := range otherLayouts(dir) {
		for name, wanted := range spec.Maps {
			if !strings.HasPrefix(name, prefix) {
				continue // a program's constants
			}
			if err := shareMap(filepath.Join(other, "maps", name), filepath.Join(mapsDir(dir), name), wanted); err != nil {
				return fmt.Errorf("take over %s from %s: %w", name, other, err)
			}
		}
	}
	return nil
}

func shareMap(from, to string, wanted *ebpf.MapSpec) error {
	if _, err := os.Stat(to); err == nil {
		return nil
	}
	theirs, err := ebpf.LoadPinnedMap(from, nil)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer theirs.Close()
	if fits := wanted.Compatible(theirs) == nil; !fits {
		return nil
	}
	ours, err := theirs.Clone() // pinning the original would move its pin
	if err != nil {
		return err
	}
	defer ours.Close()
	return ours.Pin(to)
}

// Retire removes what other layouts left. Call it once this one is attached and
// its maps are filled.
func (p *Pins) Retire() error {
	var errs []error
	for _, other := range otherLayouts(p.dir) {
		errs = append(errs, removeLayout(other))
	}
	return errors.Join(errs...)
}
