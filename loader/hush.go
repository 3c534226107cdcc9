package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/apivip/apivip/maps"
)

// Hush is the drop filter, attached. It is not pinned, so it cannot outlive the agent.
type Hush struct {
	*maps.Hush
	link link.Link
}

// AttachHush puts a new filter before the sockets of a cgroup, until it is closed.
func AttachHush(m *maps.Maps, dir string) (*Hush, error) {
	cgroup, _, err := openCgroup(dir)
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	filter, err := m.LoadHush()
	if err != nil {
		return nil, err
	}
	attached, err := link.AttachRawLink(link.RawLinkOptions{Target: int(cgroup.Fd()), Program: filter.Program, Attach: ebpf.AttachCGroupInetIngress})
	if err != nil {
		filter.Close()
		return nil, fmt.Errorf("attach the drop filter to %s: %w", dir, err)
	}
	return &Hush{filter, attached}, nil
}

// Close detaches the filter, and so releases every socket.
func (h *Hush) Close() error { return errors.Join(h.link.Close(), h.Hush.Close()) }
