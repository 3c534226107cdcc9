package loader

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Before Linux 6.6 a TC program is a filter of the interface's clsact qdisc. It
// stays there with no pin, so we pin its program as a record of where to look.
// The record comes first and goes last. The qdisc is everyone's, and stays.
const (
	filterSuffix   = "_filter"
	filterPriority = 1 // the first. Within it, the filter that was added last runs first
)

// filter is the place of one of ours.
type filter struct {
	name  string
	attrs netlink.FilterAttrs
}

// filterOf reads a record's path: v<layout>/interfaces/<index>/<program>_filter.
// Each layout and program has a handle of its own.
func filterOf(pin string) (f filter, ok bool) {
	dir := filepath.Dir(pin)
	name, isRecord := strings.CutSuffix(filepath.Base(pin), filterSuffix)
	index, indexErr := strconv.Atoi(filepath.Base(dir))
	layout := filepath.Base(filepath.Dir(filepath.Dir(dir)))
	if !isRecord || indexErr != nil {
		return f, false
	}
	f = filter{name, netlink.FilterAttrs{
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

// find returns the filter if it is there, and whether another's runs before it.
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

func (h hook) attachFilter(record string) error {
	f, _ := filterOf(record)
	info, infoErr := h.program.Info()
	own, overtaken, err := f.find()
	if err = errors.Join(err, infoErr); err != nil {
		return err
	}
	if id, _ := info.ID(); own != nil && !overtaken && ebpf.ProgramID(own.Id) == id {
		return nil
	}
	if err := errors.Join(pinRecord(h.program, record), f.ensureQdisc()); err != nil {
		return err
	}

	put := netlink.FilterAdd // which displaces nothing
	if overtaken {
		if err := f.remove(); err != nil {
			return err
		}
	} else if own != nil {
		put = netlink.FilterReplace
	}
	err = put(&netlink.BpfFilter{FilterAttrs: f.attrs, Fd: h.program.FD(), Name: f.name, DirectAction: true})
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("TC priority %d is taken by filters that are not BPF; give those a higher number: %w", filterPriority, err)
	}
	return err
}

func pinRecord(program *ebpf.Program, record string) error {
	clone, err := program.Clone() // pinning the original would move its last pin
	if err != nil {
		return err
	}
	defer clone.Close()
	next := record + "_next"
	_ = os.Remove(next) // left by a crash, if at all
	if err := clone.Pin(next); err != nil {
		return err
	}
	return os.Rename(next, record)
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

func (f filter) remove() error {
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
