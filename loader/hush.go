package loader

import (
	"fmt"
	"io"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/apivip/apivip/maps"
)

// Hush stops all data from a backend to the sockets that reached it through a
// VIP, until it is closed. It is not pinned, so it cannot outlive the agent.
func Hush(m *maps.Maps, dir string, backend netip.AddrPort) (io.Closer, error) {
	cgroup, _, err := openCgroup(dir)
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	program, err := m.HushProgram(backend)
	if err != nil {
		return nil, err
	}
	defer program.Close()

	filter, err := link.AttachRawLink(link.RawLinkOptions{Target: int(cgroup.Fd()), Program: program, Attach: ebpf.AttachCGroupInetIngress})
	if err != nil {
		return nil, fmt.Errorf("attach a filter to %s: %w", dir, err)
	}
	return filter, nil
}
