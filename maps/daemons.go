package maps

import (
	"errors"
	"fmt"
	"strings"

	"github.com/apivip/apivip/bpf"
)

// SetDaemons names the programs for which a VIP with the flag DaemonsOnly is steered.
// A name that ends in "*" matches every program whose name starts with the rest.
func (m *Maps) SetDaemons(names []string) error {
	var errs []error
	wanted := map[bpf.ApivipNamePrefix]bool{}
	for _, name := range names {
		prefix, isPrefix := strings.CutSuffix(name, "*")
		if !isPrefix {
			prefix += "\x00"
		}
		var key bpf.ApivipNamePrefix
		key.Bits = 8 * uint32(copy(key.Comm[:], prefix))
		wanted[key] = true
		errs = append(errs, m.raw.ApivipDaemons.Put(key, true))
	}
	var key bpf.ApivipNamePrefix
	entries := m.raw.ApivipDaemons.Iterate()
	for entries.Next(&key, new(bool)) {
		if !wanted[key] {
			errs = append(errs, m.raw.ApivipDaemons.Delete(key))
		}
	}
	if err := errors.Join(append(errs, entries.Err())...); err != nil {
		return fmt.Errorf("set the daemons' names: %w", err)
	}
	return nil
}
