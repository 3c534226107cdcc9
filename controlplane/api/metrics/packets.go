package metrics

import (
	"errors"
	"os"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/apivip/apivip/maps"
)

var (
	flowsDesc      = describe("flows", "Flows in the packet path's table, those that have ended and wait to be collected included.")
	guestDialsDesc = describe("guest_dials_total", "SYNs from guests to a VIP, by what the packet path did.", "outcome")
	xdpDesc        = describe("xdp_segments_total", "Segments from guests that XDP translated.")
	rescuesDesc    = describe("rescues_total", "Connects that another backend answered, by whether the flow found a place in the table.", "result")
	hiddenDesc     = describe("hidden_refusals_total", "Refusals that rescue kept from a caller.")
)

// AddPacketPath adds its metrics, for as long as read gives no os.ErrNotExist.
func (m *Metrics) AddPacketPath(read func() (maps.PacketCounters, error)) {
	m.registry.MustRegister(packetScraper(read))
}

type packetScraper func() (maps.PacketCounters, error)

func (packetScraper) Describe(chan<- *prometheus.Desc) {}

func (read packetScraper) Collect(out chan<- prometheus.Metric) {
	counters, err := read()
	if errors.Is(err, os.ErrNotExist) {
		return
	}
	if err != nil {
		out <- prometheus.NewInvalidMetric(flowsDesc, err)
		return
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	out <- prometheus.MustNewConstMetric(flowsDesc, prometheus.GaugeValue, float64(counters.Flows))
	for outcome, n := range counters.GuestSYNs {
		counter(guestDialsDesc, n, string(outcome))
	}
	counter(xdpDesc, counters.ByXDP)
	counter(rescuesDesc, counters.Rescued, "rescued")
	counter(rescuesDesc, counters.RescuesLost, "lost")
	counter(hiddenDesc, counters.RefusalsHidden)
}
