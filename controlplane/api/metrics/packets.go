package metrics

import (
	"errors"
	"os"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/apivip/apivip/maps"
)

var (
	flowsDesc      = describe("flows", "Flows in the packet path's table, including ended flows that are not yet collected.")
	guestDialsDesc = describe("guest_dials_total", "SYNs from guests to a VIP, by what the packet path did.", "outcome")
	xdpDesc        = describe("xdp_segments_total", "Segments from guests that XDP translated.")
	rescuesDesc    = describe("rescues_total", "Connects that another backend answered, by whether the flow found a place in the table.", "result")
	hiddenDesc     = describe("hidden_refusals_total", "Refused connects that rescue hid from the caller.")
)

// packetPath sends nothing on a node that has no packet path.
func (out samples) packetPath(counters maps.PacketCounters, err error) {
	if errors.Is(err, os.ErrNotExist) {
		return
	}
	if err != nil {
		out <- prometheus.NewInvalidMetric(flowsDesc, err)
		return
	}
	out.gauge(flowsDesc, counters.Flows)
	for outcome, n := range counters.GuestSYNs {
		out.counter(guestDialsDesc, n, string(outcome))
	}
	out.counter(xdpDesc, counters.ByXDP)
	out.counter(rescuesDesc, counters.Rescued, "rescued")
	out.counter(rescuesDesc, counters.RescuesLost, "lost")
	out.counter(hiddenDesc, counters.RefusalsHidden)
}
