package sockets

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// Direct is a process that is connected straight to a backend. Nothing will move
// it when that one fails.
type Direct struct {
	PID     int // zero if no process could be found
	Command string
	Backend netip.AddrPort
	Sockets int
}

// Direct finds the processes that reached the census's backends through no VIP. It
// leaves out this process and the agent, and those on the backend's own machine:
// a control plane's components are meant to keep to the apiserver beside them.
func (c Census) Direct() []Direct {
	sockets := c.direct
	owners, counts := c.node.owners(sockets), map[Direct]int{}
	for i := range sockets {
		if pid, open := owners[sockets[i].Inode]; open && pid != os.Getpid() {
			counts[Direct{PID: pid, Backend: sockets[i].remote}]++
		}
	}
	var direct []Direct
	for d, count := range counts {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", d.PID)) // it may just have ended
		d.Command, d.Sockets = cmp.Or(strings.TrimSuffix(string(name), "\n"), "unknown"), count
		direct = append(direct, d)
	}
	slices.SortFunc(direct, func(a, b Direct) int { return cmp.Or(a.PID-b.PID, a.Backend.Compare(b.Backend)) })
	return direct
}

// owners finds a process for each socket's inode. Only its descriptors tell, and a
// node has many, so it begins in the cgroups that the sockets were made in. A
// socket that none has is left out, as it has closed, unless some cannot be seen.
func (n Node) owners(sockets []socket) map[uint32]int {
	wanted, likely, owners := map[string]uint32{}, map[uint64]bool{}, map[uint32]int{}
	for i := range sockets {
		wanted[fmt.Sprintf("socket:[%d]", sockets[i].Inode)], likely[sockets[i].cgroup] = sockets[i].Inode, true
	}
	hidden := n.Cgroup == ""
	for _, first := range []bool{true, false} {
		if len(wanted) == 0 || n.Cgroup == "" {
			break
		}
		for dir, pids := range cgroups(n.Cgroup) {
			if len(wanted) == 0 {
				break
			}
			if id, _ := inodeOf(dir); likely[id] != first {
				continue
			}
			for _, pid := range pids {
				hidden = !claim(pid, wanted, owners) || hidden
			}
		}
	}
	for _, inode := range wanted {
		if hidden {
			owners[inode] = 0
		}
	}
	return owners
}

// claim moves the sockets that a process holds from wanted to owners, and reports
// whether it was allowed to look.
func claim(pid int, wanted map[string]uint32, owners map[uint32]int) bool {
	if len(wanted) == 0 {
		return true
	}
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		link, _ := os.Readlink(dir + entry.Name()) // descriptors come and go
		if inode, ok := wanted[link]; ok {
			owners[inode] = pid
			delete(wanted, link)
		}
	}
	return pid != 0 && !os.IsPermission(err)
}
