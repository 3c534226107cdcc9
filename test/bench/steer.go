package main

import (
	"errors"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/packets"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

// steer attaches apivip's programs to a machine and gives them routes, as the
// agent would. The agent carries no traffic, and admits only apiservers.
func steer(t lab.T, m *lab.Machine, all ...model.Route) {
	withPins(t, m, "set up the VIPs", func(pins *loader.Pins) error {
		kernel, err := routes.New(pins.Maps())
		if err != nil {
			return err
		}
		own, ownErr := maps.CurrentNamespace()
		_, err = pins.Attach(m.Cgroup, loader.Auto)
		// One long lease stands in for the agent's renewals.
		return errors.Join(err, ownErr, kernel.Apply(all), pins.Maps().SetLease(own, 24*time.Hour))
	})
}

// applyPacketPath does the same for the packet path.
func applyPacketPath(t lab.T, m *lab.Machine, wanted model.PacketPath) {
	withPins(t, m, "set up the packet path", func(pins *loader.Pins) error {
		kernel := packets.Path{Pins: pins}
		return errors.Join(kernel.Apply(wanted, []string{m.Cgroup}), kernel.Close())
	})
}

func withPins(t lab.T, m *lab.Machine, purpose string, use func(*loader.Pins) error) {
	pins, err := loader.Open(m.BPFFS)
	if err != nil {
		t.Fatalf("load the programs: %v", err)
	}
	defer pins.Close()
	if m.Do(func() { err = use(pins) }); err != nil {
		t.Fatalf("%s of %s: %v", purpose, m, err)
	}
}
