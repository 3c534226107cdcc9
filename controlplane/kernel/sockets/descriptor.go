package sockets

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/local"
)

// descriptor is a file descriptor of another process.
type descriptor struct{ pid, fd int }

// peerName returns the address that the process dialled, which another program's connect hook may have
// changed. It is invalid if the descriptor is out of reach, or no longer refers to that socket.
func (d descriptor) peerName(inode uint32) netip.AddrPort {
	// Under cgroup v1, pidfd_getfd would give the socket this process's network class and priority.
	if !slices.Equal(networkCgroups(d.pid), networkCgroups(os.Getpid())) {
		return netip.AddrPort{}
	}
	process, err := unix.PidfdOpen(d.pid, 0)
	if err != nil {
		return netip.AddrPort{}
	}
	defer unix.Close(process)
	fd, err := unix.PidfdGetfd(process, d.fd, 0)
	if err != nil {
		return netip.AddrPort{}
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Ino != uint64(inode) {
		return netip.AddrPort{}
	}
	return local.PeerOf(fd)
}

func networkCgroups(pid int) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)) // it may just have ended
	return slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool {
		return !strings.Contains(line, "net_cls") && !strings.Contains(line, "net_prio")
	})
}
