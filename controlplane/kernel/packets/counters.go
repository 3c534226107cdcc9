package packets

import (
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// Counters reads the counters that are pinned under a directory. The error is
// os.ErrNotExist if the packet path is off.
func Counters(pins string) (maps.PacketCounters, error) {
	flows, err := loader.InspectFlows(pins)
	if err != nil {
		return maps.PacketCounters{}, err
	}
	defer flows.Close()
	return flows.Counters()
}
