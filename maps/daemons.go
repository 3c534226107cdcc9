package maps

import (
	"strings"

	"github.com/apivip/apivip/bpf"
)

// SetDaemons names the programs for which a VIP with the flag DaemonsOnly is steered.
// A name that ends in "*" matches every program whose name starts with the rest.
func (m *Maps) SetDaemons(names []string) error {
	wanted := map[bpf.ApivipNamePrefix]bool{}
	for _, name := range names {
		prefix, isPrefix := strings.CutSuffix(name, "*")
		if !isPrefix {
			prefix += "\x00"
		}
		var key bpf.ApivipNamePrefix
		key.Bits = 8 * uint32(copy(key.Comm[:], prefix))
		wanted[key] = true
	}
	return wrap("set the daemons' names", setEntries(m.raw.ApivipDaemons, wanted))
}
