// Package node reads what apivip has on one node, and builds the node's status report.
// It needs no running agent and no API server, and it changes nothing.
package node

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// Snapshot is the state of a node at one time. A part that cannot be read has its error
// beside it, so that no caller mistakes it for a part that is empty.
type Snapshot struct {
	Dirs locate.Dirs

	Config       config.Config // the last one in force, or the defaults
	Unconfigured bool          // no agent has stored a config here
	ConfigErr    error         // why Config is the defaults
	Memory       model.Memory
	MemoryErr    error // why Memory is an older copy, or empty

	Maps    *maps.Maps // nil if nothing is pinned, or if the pins cannot be opened
	Routes  []model.Route
	PinsErr error // nil if nothing is pinned

	Kubelet kubelet.Kubelet
}

// Read takes a snapshot. The caller must close it.
func Read(dirs locate.Dirs) *Snapshot {
	dirs = dirs.Resolve()
	pinned, err := loader.Inspect(dirs.BPFFS)
	if err == nil {
		return ReadWith(dirs, pinned)
	}
	s := readFiles(dirs)
	if !errors.Is(err, fs.ErrNotExist) {
		s.PinsErr = err
	}
	return s
}

// ReadWith is Read for the agent, which already has the maps open and knows its own
// directories. The maps remain the caller's to close.
func ReadWith(dirs locate.Dirs, open *maps.Maps) *Snapshot {
	s := readFiles(dirs)
	s.Maps = open
	s.Routes, s.PinsErr = routes.Routes(open)
	return s
}

func readFiles(dirs locate.Dirs) *Snapshot {
	s := &Snapshot{Dirs: dirs, Kubelet: dirs.Kubelet()}
	s.Config, s.ConfigErr = config.Stored(dirs.StateDir)
	_, s.Memory, s.MemoryErr = state.Open(dirs.StateDir)

	_, err := os.Stat(filepath.Join(dirs.StateDir, config.LastGoodFile))
	s.Unconfigured = errors.Is(err, fs.ErrNotExist)
	return s
}

// Damage returns what is wrong with the files in the state directory.
func (s *Snapshot) Damage() error { return errors.Join(s.ConfigErr, s.MemoryErr) }

// Close releases the maps. The traffic is not affected.
func (s *Snapshot) Close() {
	if s.Maps != nil {
		s.Maps.Close()
	}
}

// Service returns the known addresses of the Service default/kubernetes.
func (s *Snapshot) Service() []netip.AddrPort {
	addresses := slices.Clone(s.Memory.Service)
	for _, route := range s.Routes {
		if route.Kind == model.ServiceVIP {
			addresses = append(addresses, route.VIP)
		}
	}
	return Distinct(addresses)
}

// VIPs returns the addresses at which a client may depend on apivip. They include the stored
// config's, because the kernel has none after a reboot. They leave out adopted load
// balancers, which work without apivip.
func (s *Snapshot) VIPs() []netip.AddrPort {
	var vips []netip.AddrPort
	if !s.Unconfigured {
		vips = s.Config.Settings.Recalling(s.Memory).VIPs(s.Memory.Service)
	}
	for _, route := range s.Routes {
		if route.Kind != model.AdoptedVIP {
			vips = append(vips, route.VIP)
		}
	}
	return Distinct(vips)
}

// Bypass returns the control function that makes a dial skip apivip's hook. The function is
// nil if there is no hook.
func (s *Snapshot) Bypass() (func(network, address string, conn syscall.RawConn) error, error) {
	if s.Maps == nil {
		return nil, nil
	}
	table, err := routes.New(s.Maps)
	if err != nil {
		return nil, err
	}
	return table.Bypass, nil
}

// Census lists the connections of the node, its pods and its guests. Unlike the other parts of
// a snapshot they are read on demand, because that means a visit to every pod.
func (s *Snapshot) Census(backends, watched []netip.AddrPort) (sockets.Census, error) {
	return sockets.Node{Maps: s.Maps, Cgroup: s.Dirs.Cgroup, Pins: s.Dirs.BPFFS}.Census(backends, watched)
}

// HostCensus lists the connections through VIPs in the node's own network namespace alone.
func (s *Snapshot) HostCensus() (sockets.Census, error) {
	if s.Maps == nil {
		return sockets.Census{}, nil
	}
	return sockets.Node{Maps: s.Maps}.Census(nil, nil)
}

// Distinct returns the addresses sorted, and without duplicates.
func Distinct(addresses []netip.AddrPort) []netip.AddrPort {
	return slices.Compact(slices.SortedFunc(slices.Values(addresses), netip.AddrPort.Compare))
}
