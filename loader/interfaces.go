package loader

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/apivip/apivip/bpf"
)

// Loopback is the index of that interface, in every network namespace.
const Loopback = 1

// Role is a set of the packet path's jobs on one interface.
type Role uint8

// The roles.
const (
	FacesGuest Role = 1 << iota
	WithXDP         // beside FacesGuest
	Exit            // leads to a backend
	FacesPod        // on a node that is itself a backend
)

// rolePrograms has the way back to the client first, so that no packet is translated
// whose answer would not be.
var rolePrograms = []struct {
	role  Role
	name  string
	point ebpf.AttachType
}{
	{FacesGuest, bpf.PacketProgApivipGuestTx, ebpf.AttachTCXEgress},
	{FacesGuest, bpf.PacketProgApivipGuestRx, ebpf.AttachTCXIngress},
	{Exit, bpf.PacketProgApivipExitRx, ebpf.AttachTCXIngress},
	{Exit, bpf.PacketProgApivipExitTx, ebpf.AttachTCXEgress},
	{FacesPod, bpf.PacketProgApivipPodTx, ebpf.AttachTCXEgress},
	{FacesPod, bpf.PacketProgApivipPodRx, ebpf.AttachTCXIngress},
	{WithXDP, bpf.PacketProgApivipXdp, ebpf.AttachXDP},
}

// SetRoles gives these roles to the interfaces of the calling thread's network
// namespace, by index, and takes away all others. It does what it can, and names
// each interface on which it could not.
func (p *Packets) SetRoles(roles map[int]Role) error {
	var errs []error
	all := filepath.Join(layoutDir(p.pins.dir), "interfaces")
	refused := map[string]error{}
	p.lacking = map[int]bool{}
	for index, role := range roles {
		dir := filepath.Join(all, strconv.Itoa(index))
		err := p.attachRole(index, role&^WithXDP, dir, refused)
		p.lacking[index] = err != nil
		if err == nil { // XDP is only a short cut, so flows do not depend on it
			err = p.attachRole(index, role&WithXDP, dir, refused)
		}
		if err == nil {
			continue
		}
		if device, gone := net.InterfaceByIndex(index); gone == nil {
			errs = append(errs, fmt.Errorf("%s: %w", device.Name, err))
		}
	}
	for _, dir := range numbered(all, "") {
		index, _ := strconv.Atoi(filepath.Base(dir))
		for _, r := range slices.Backward(rolePrograms) {
			if roles[index]&r.role == 0 {
				pin := filepath.Join(dir, r.name)
				errs = append(errs, removePin(pin), removePin(pin+filterSuffix))
			}
		}
		removeIfEmpty(dir)
	}
	removeIfEmpty(all)
	// Sort the errors, so that the same faults always give the same warning.
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(errs...)
}

// Lacks reports whether the last SetRoles failed to put a program on the interface
// that its flows need.
func (p *Packets) Lacks(index int) bool { return p.lacking[index] }

// attachRole notes the programs that do not load, so that the verifier is not asked
// again for each interface. What is attached in their place stays.
func (p *Packets) attachRole(index int, role Role, dir string, refused map[string]error) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, r := range rolePrograms {
		if role&r.role == 0 {
			continue
		}
		if err := refused[r.name]; err != nil {
			return err
		}
		program, err := p.Program(r.name)
		if err != nil {
			refused[r.name] = err
			return err
		}
		if err := (hook{name: r.name, point: r.point}).attachToInterface(program, index, filepath.Join(dir, r.name)); err != nil {
			return fmt.Errorf("attach %s: %w", r.name, err)
		}
	}
	return nil
}

// attachToInterface puts the program first, and attaches it again if another program has
// been put ahead of it. A CNI's program may end the chain, and then ours would never run.
func (h hook) attachToInterface(program *ebpf.Program, index int, pin string) error {
	clsact, _ := filterAt(pin + filterSuffix)
	if exists(clsact.record) {
		return clsact.attach(program)
	}
	if h.overtaken(index) {
		if err := removePin(pin); err != nil {
			return err
		}
	}
	err := pinnedLink{pin: pin, create: func(program *ebpf.Program) (link.Link, error) {
		if h.point == ebpf.AttachXDP {
			return attachXDP(program, index)
		}
		return link.AttachTCX(link.TCXOptions{Interface: index, Program: program, Attach: h.point, Anchor: link.Head()})
	}}.attach(program)
	if h.point != ebpf.AttachXDP && errors.Is(err, ebpf.ErrNotSupported) {
		return clsact.attach(program)
	}
	return err
}

// HasTCX reports whether programs go on an interface without a qdisc.
func HasTCX() bool {
	_, err := link.QueryPrograms(link.QueryOptions{Target: Loopback, Attach: ebpf.AttachTCXIngress})
	return err == nil
}

// attachXDP uses a link, which never displaces another program.
func attachXDP(program *ebpf.Program, index int) (link.Link, error) {
	device, err := netlink.LinkByIndex(index)
	if err != nil {
		return nil, err
	}
	if xdp := device.Attrs().Xdp; xdp != nil && xdp.Attached {
		return nil, fmt.Errorf("the XDP hook takes one program and has %q, so TC does the work", programName(ebpf.ProgramID(xdp.ProgId)))
	}
	options := link.XDPOptions{Program: program, Interface: index} // the driver's mode, if it has one
	if device.Type() == "veth" {
		// On a veth, the driver's mode would switch off segmentation offload in the guest.
		options.Flags = link.XDPGenericMode
	}
	return link.AttachXDP(options)
}

// overtaken reports whether another owner's program runs before ours.
func (h hook) overtaken(index int) bool {
	attached, _ := programsAt(index, h.point, 0) // this fails for XDP, which has no order
	for _, a := range attached {
		if a.name == h.name || a.name != "" && !a.ours() {
			return a.name != h.name
		}
	}
	return false
}
