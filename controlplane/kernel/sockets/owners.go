package sockets

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// identify adds what the index knows to dumped sockets. For a socket with neither a tag
// nor an entry, it looks for the process in /proc.
func (n Node) identify(sockets []*socket) {
	var unknown []*socket
	for _, s := range sockets {
		var entry maps.Entry
		if n.Maps != nil {
			entry, s.indexed = n.Maps.Indexed(s.Cookie())
		}
		switch {
		case s.origin == steered && s.Established() && entry.Tag != s.tag:
			s.indexed = false // its entry is out of date
		case s.origin != unsteered || s.tag.VIP.IsValid():
		case s.indexed:
			s.tag, s.outcome = entry.Tag, entry.Outcome
		default:
			unknown = append(unknown, s)
		}
	}
	owners := n.owners(unknown)
	for _, s := range unknown {
		held, open := owners[s.Inode]
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", held.pid)) // it may just have ended
		s.tag = maps.Tag{VIP: cmp.Or(held.peerName(s.Inode), s.Remote), PID: held.pid, Command: cmp.Or(strings.TrimSuffix(string(name), "\n"), "unknown")}
		if !open {
			s.State = stateClosed
		}
	}
}

// owners finds a process for each socket's inode. That takes reading processes' descriptors, which
// is slow, so it begins in the cgroups that the sockets were made in. A socket that no process
// holds has closed, and is left out, unless some processes cannot be seen.
func (n Node) owners(sockets []*socket) map[uint32]descriptor {
	wanted, likely, owners := map[string]uint32{}, map[uint64]bool{}, map[uint32]descriptor{}
	for i := range sockets {
		wanted[linkTo(sockets[i].Inode)], likely[sockets[i].Cgroup] = sockets[i].Inode, true
	}
	hidden := n.Cgroup == ""
	for _, first := range []bool{true, false} {
		if len(wanted) == 0 || n.Cgroup == "" {
			break
		}
		for members := range loader.WalkCgroups(n.Cgroup, nil) {
			if len(wanted) == 0 {
				break
			}
			if id, _ := inodeOf(members.Cgroup); likely[id] != first {
				continue
			}
			for _, pid := range members.PIDs {
				hidden = !claim(pid, wanted, owners) || hidden
			}
		}
	}
	for _, inode := range wanted {
		if hidden {
			owners[inode] = descriptor{}
		}
	}
	return owners
}

// linkTo returns the target of a link in /proc/PID/fd to a socket.
func linkTo(inode uint32) string { return fmt.Sprintf("socket:[%d]", inode) }

// claim moves the sockets that a process holds from wanted to owners, and reports
// whether it was allowed to look.
func claim(pid int, wanted map[string]uint32, owners map[uint32]descriptor) bool {
	if len(wanted) == 0 {
		return true
	}
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		link, _ := os.Readlink(dir + entry.Name()) // descriptors come and go
		if inode, ok := wanted[link]; ok {
			fd, _ := strconv.Atoi(entry.Name())
			owners[inode] = descriptor{pid, fd}
			delete(wanted, link)
		}
	}
	return pid != 0 && !os.IsPermission(err)
}
