package lab

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// EtcdInUse names the servers to whose members this apiserver has connections, in order.
// It asks /proc, and not apivip.
func (s *Server) EtcdInUse() []string {
	s.lab.t.Helper()
	process, err := procfs.NewProc(s.APIServer.Pid())
	s.lab.check(err, "find %s", s.APIServer)
	descriptors, err := process.FileDescriptorTargets()
	s.lab.check(err, "list the descriptors of %s", s.APIServer)
	fs, err := procfs.NewFS(fmt.Sprint("/proc/", s.APIServer.Pid()))
	s.lab.check(err, "find the network of %s", s.APIServer)
	sockets, err := [...]func() (procfs.NetTCP, error){IPv4: fs.NetTCP, IPv6: fs.NetTCP6}[s.cp.family()]() //nolint:staticcheck // netlink would need its namespace
	s.lab.check(err, "list the sockets of %s", s.APIServer)

	names := map[string]bool{}
	for _, socket := range sockets {
		if socket.RemPort != EtcdClientPort || socket.St != unix.BPF_TCP_ESTABLISHED || !slices.Contains(descriptors, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			continue
		}
		peer, _ := netip.AddrFromSlice(socket.RemAddr)
		for _, other := range s.cp.Servers {
			if peer == other.Backend().Addr() || peer.IsLoopback() && other == s {
				names[other.Name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// LocalEtcd is the address at which the apiserver dials its member.
func (s *Server) LocalEtcd() netip.AddrPort {
	return netip.MustParseAddrPort(s.loopback(EtcdClientPort))
}
