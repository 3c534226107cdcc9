package loader

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
	"github.com/apivip/apivip/maps"
)

// firstTimeout is how long a connect waits for one backend before the next is
// asked too.
const firstTimeout = 100 * time.Millisecond

// packetMaps are the maps that only the packet path uses.
var packetMaps = []string{
	bpf.PacketMapApivipFlows, bpf.PacketMapApivipReplies, bpf.PacketMapApivipPackets,
	bpf.PacketMapApivipExits, bpf.PacketMapApivipAttempts, bpf.PacketMapApivipDraft,
	bpf.PacketMapApivipTickets,
}

// Packets is the packet path. Each of its programs is loaded when it is first
// needed. It is for one goroutine at a time.
type Packets struct {
	pins     *Pins
	flows    *maps.Flows
	programs map[string]*ebpf.Program
	lacking  map[int]bool // the interfaces that the last SetRoles left without a TC program
}

// HasPackets reports whether the packet path's maps are pinned, in any layout.
func (p *Pins) HasPackets() bool { return findMaps(p.dir)[bpf.PacketMapApivipFlows] != "" }

// OpenPackets adopts or makes the packet path's maps. It attaches nothing.
func (p *Pins) OpenPackets() (*Packets, error) {
	spec, err := packetSpec()
	if err != nil {
		return nil, err
	}
	if err := shareMaps(p.dir, spec); err != nil {
		return nil, err
	}
	var raw bpf.PacketMaps
	if err := spec.LoadAndAssign(&raw, new(pinByName(p.dir, spec))); err != nil {
		return nil, fmt.Errorf("load the packet path's maps in %s: %w", mapsDir(p.dir), err)
	}
	return &Packets{pins: p, flows: maps.NewFlows(raw), programs: map[string]*ebpf.Program{}}, nil
}

func packetSpec() (*ebpf.CollectionSpec, error) {
	spec, err := bpf.LoadPacket()
	if err != nil {
		return nil, err
	}
	// The coarse clock advances once a jiffy, which tells CONFIG_HZ.
	var jiffy unix.Timespec
	if err := unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &jiffy); err != nil {
		return nil, fmt.Errorf("find the length of a jiffy: %w", err)
	}
	return spec, spec.Variables[bpf.PacketVarFirstTimeout].Set(uint32(firstTimeout.Nanoseconds() / jiffy.Nano()))
}

// Program returns one of the programs by name. It is valid until Close.
func (p *Packets) Program(name string) (*ebpf.Program, error) {
	if program := p.programs[name]; program != nil {
		return program, nil
	}
	spec, err := packetSpec()
	if err != nil {
		return nil, err
	}
	if spec.Programs[name] == nil {
		return nil, fmt.Errorf("there is no program %s", name)
	}
	spec.Programs = map[string]*ebpf.ProgramSpec{name: spec.Programs[name]}
	loaded, err := ebpf.NewCollectionWithOptions(spec, pinByName(p.pins.dir, spec))
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", name, err)
	}
	defer loaded.Close()
	p.programs[name] = loaded.DetachProgram(name)
	return p.programs[name], nil
}

// Flows returns the maps. They are valid until Close.
func (p *Packets) Flows() *maps.Flows { return p.flows }

// Rescue turns on rescue for the connects in the cgroups that Attach returned. With no
// cgroups, it turns rescue off.
func (p *Packets) Rescue(cgroups ...string) error {
	if len(cgroups) == 0 {
		var errs []error
		for _, dir := range numbered(linksDir(p.pins.dir), "") {
			errs = append(errs, removePin(filepath.Join(dir, bpf.PacketProgApivipRescue)))
		}
		return errors.Join(errs...)
	}
	_, err := p.Program(bpf.PacketProgApivipRescue)
	if err == nil {
		_, err = p.pins.attachAll([]hook{{name: bpf.PacketProgApivipRescue, point: ebpf.AttachCGroupSockOps}}, p.programs, cgroups)
	}
	return err
}

// Remove takes the packet path out of the kernel, and leaves the socket hooks.
func (p *Packets) Remove() error {
	if err := errors.Join(p.Rescue(), p.SetRoles(nil)); err != nil {
		return err
	}
	var errs []error
	for _, name := range packetMaps {
		errs = append(errs, removePin(filepath.Join(mapsDir(p.pins.dir), name)))
	}
	return errors.Join(errs...)
}

// Close gives up the descriptors. Traffic goes on as it is.
func (p *Packets) Close() error {
	errs := []error{p.flows.Close()}
	for _, program := range p.programs {
		errs = append(errs, program.Close())
	}
	return errors.Join(errs...)
}
