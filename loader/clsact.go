package loader

import (
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	filterSuffix   = "_filter"
	filterPriority = 1 // the highest; within one priority, the newest filter runs first
)

// filter is a TC program on an interface's clsact qdisc, as kernels before 6.6 need.
// Other programs share the qdisc, so it is never removed.
type filter struct {
	record string
	name   string
	attrs  netlink.FilterAttrs
}

// filterAt reads a record's path: v<layout>/interfaces/<index>/<program>_filter.
// Each layout and program has a handle of its own.
func filterAt(pin string) (f filter, ok bool) {
	dir := filepath.Dir(pin)
	name, isRecord := strings.CutSuffix(filepath.Base(pin), filterSuffix)
	index, indexErr := strconv.Atoi(filepath.Base(dir))
	layout := filepath.Base(filepath.Dir(filepath.Dir(dir)))
	if !isRecord || indexErr != nil {
		return f, false
	}
	f = filter{pin, name, netlink.FilterAttrs{
		LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Priority: filterPriority, Protocol: unix.ETH_P_ALL,
		Handle: crc32.ChecksumIEEE([]byte(layout + name)),
	}}
	if strings.HasSuffix(name, "_tx") {
		f.attrs.Parent = netlink.HANDLE_MIN_EGRESS
	}
	return f, true
}

func (f filter) device() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: f.attrs.LinkIndex}}
}

// find returns the filter if it is there, and whether another program's filter runs before it.
func (f filter) find() (own *netlink.BpfFilter, overtaken bool, err error) {
	all, err := netlink.FilterList(f.device(), f.attrs.Parent)
	for _, other := range all {
		program, isBPF := other.(*netlink.BpfFilter)
		if isBPF && program.Name == f.name && program.Handle == f.attrs.Handle {
			return program, overtaken, nil
		}
		overtaken = overtaken || isBPF && !strings.HasPrefix(program.Name, prefix)
	}
	return nil, false, err
}

func (f filter) attach(program *ebpf.Program) error {
	id, idErr := programID(program)
	own, overtaken, findErr := f.find()
	err := errors.Join(findErr, idErr)
	if err != nil {
		return err
	}
	if own != nil && !overtaken && ebpf.ProgramID(own.Id) == id {
		return nil
	}
	if err := errors.Join(pinRecord(program, f.record), f.ensureQdisc()); err != nil {
		return err
	}

	put := netlink.FilterAdd // which displaces nothing
	if overtaken {
		if err := f.detach(); err != nil {
			return err
		}
	} else if own != nil {
		put = netlink.FilterReplace
	}
	err = put(&netlink.BpfFilter{FilterAttrs: f.attrs, Fd: program.FD(), Name: f.name, DirectAction: true})
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("TC priority %d is taken by filters that are not BPF; give those a higher number: %w", filterPriority, err)
	}
	return err
}

func (f filter) ensureQdisc() error {
	err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: f.attrs.LinkIndex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}})
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	// An ingress qdisc has the same place, and would take our egress filter too.
	qdiscs, err := netlink.QdiscList(f.device())
	if slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "ingress" }) {
		return errors.New("an ingress qdisc is in the place of clsact, and this kernel has no TCX: replace the qdisc with clsact, or use Linux 6.6 or later")
	}
	return err
}

func (f filter) detach() error {
	own, _, err := f.find()
	if own == nil {
		return err
	}
	err = netlink.FilterDel(&netlink.BpfFilter{FilterAttrs: f.attrs, Fd: -1})
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
