package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/apivip/apivip/maps"
)

// DropFilter is the drop filter, attached. It is not pinned, so it cannot outlive the agent.
type DropFilter struct {
	*maps.DropFilter
	link link.Link
}

// AttachDropFilter puts a new filter before the sockets of a cgroup, until it is closed.
func AttachDropFilter(m *maps.Maps, dir string) (*DropFilter, error) {
	cgroup, _, err := openCgroup(dir)
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	filter, err := m.LoadDropFilter()
	if err != nil {
		return nil, err
	}
	attached, err := link.AttachRawLink(link.RawLinkOptions{Target: int(cgroup.Fd()), Program: filter.Program, Attach: ebpf.AttachCGroupInetIngress})
	if err != nil {
		filter.Close()
		return nil, fmt.Errorf("attach the drop filter to %s: %w", dir, err)
	}
	return &DropFilter{filter, attached}, nil
}

// Close detaches the filter, and so releases every socket.
func (f *DropFilter) Close() error { return errors.Join(f.link.Close(), f.DropFilter.Close()) }
