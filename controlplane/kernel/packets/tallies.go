package packets

import (
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// Tallies reads the counters that are pinned under a directory. The error is
// os.ErrNotExist if the packet path is off.
func Tallies(pins string) (maps.Tallies, error) {
	flows, err := loader.InspectFlows(pins)
	if err != nil {
		return maps.Tallies{}, err
	}
	defer flows.Close()
	return flows.Tallies()
}
