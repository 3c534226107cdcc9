package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

// memory is what the watch has seen on a worker's disk.
type memory struct {
	held []netip.AddrPort
	lost bool // whether that has been reported, and not been put right since
}

// stored reads what a worker would have after a power cut.
func stored(w *outage.Worker) (backends []netip.AddrPort, configText string, err error) {
	_, remembered, stateErr := state.Open(w.StateDir)
	for _, b := range slices.DeleteFunc(remembered.Backends, func(b model.Remembered) bool { return b.Foreign }) {
		backends = append(backends, b.Address)
	}
	text, configErr := os.ReadFile(filepath.Join(w.StateDir, config.LastGoodFile))
	return backends, string(text), errors.Join(stateErr, configErr)
}

// hasStored returns an error unless the worker's disk is up to date.
func hasStored(w *outage.Worker, want []netip.AddrPort) error {
	backends, config, err := stored(w)
	if err == nil && (config != w.Config || len(lacking(backends, want)) > 0) {
		return fmt.Errorf("%s has stored %v and %q, not %v and %q", w, backends, config, want, w.Config)
	}
	return err
}

func lacking(have, want []netip.AddrPort) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(want), func(a netip.AddrPort) bool { return slices.Contains(have, a) })
}

// checkMemory lets a disk fall behind, but never lose a server that still has its seat.
func (s *soak) checkMemory(w *outage.Worker, m *memory) {
	backends, config, err := stored(w)
	now := time.Now()
	gone := s.Ledger.Between(now, now)
	lost := slices.DeleteFunc(lacking(backends, m.held), func(b netip.AddrPort) bool {
		return !slices.Contains(s.Backends(), b) || gone.Some(func(h outage.Harm) bool { return h.Vanishes && h.Backend == b })
	})
	switch {
	case err != nil:
	case len(lost) > 0:
		err = fmt.Errorf("its state file has lost %v", lost)
	case !slices.Contains(outage.GoodConfigs, config):
		err = fmt.Errorf("its last good config is %q", config)
	default:
		m.held = backends
	}
	if err != nil && !m.lost {
		s.score.violated(lastKnownGood, "%s: %v", w, err)
	}
	m.lost = err != nil
}

// checkTranslated finds a VIP that the kernel has lost: the Service address has no route.
func (s *soak) checkTranslated(p *observer, at time.Time, dial lab.Dial) {
	if dial.Unrouted {
		s.score.violated(lastKnownGood, "at %s, %s led nowhere on %s", at.Format(clock), p.vip, p.host)
	}
}
