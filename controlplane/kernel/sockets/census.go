package sockets

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// User is a process with a connection through a VIP.
type User struct {
	PID     int
	Command string
	VIP     netip.AddrPort
}

func (u User) String() string { return fmt.Sprintf("%s[%d]", u.Command, u.PID) }

// Counts is how many sockets took each way.
type Counts map[Path]int

// Of returns how many a target has.
func (c Counts) Of(target Target) (sockets int) {
	for path, n := range c {
		if target.takes(path) {
			sockets += n
		}
	}
	return sockets
}

// Census is the node's connections at one time.
type Census struct {
	Counts Counts // of sockets, and guests' flows

	node   Node
	users  map[User]bool
	direct []socket
}

// Census visits each namespace once. It also notes the sockets that reached any of
// these backends through no VIP; if Maps is nil, that is all of them. With an error
// it still returns what it could see.
func (n Node) Census(backends ...netip.AddrPort) (Census, error) {
	var mu sync.Mutex // guards c
	c := Census{Counts: Counts{}, node: n, users: map[User]bool{}}
	err := n.everywhere(func() error {
		return dumpHere(n.Maps, liveStates, func(s *socket) {
			mu.Lock()
			defer mu.Unlock()
			if s.steered {
				c.Counts[s.path()]++
				c.users[User{PID: s.tag.PID, Command: s.tag.Command, VIP: s.tag.VIP}] = true
			} else if !s.known && s.State == unix.BPF_TCP_ESTABLISHED && slices.Contains(backends, s.remote) && s.local.Addr() != s.remote.Addr() {
				c.direct = append(c.direct, *s)
			}
		})
	})
	return c, errors.Join(err, n.countGuests(c.Counts))
}

// Users returns the processes that are connected through the VIPs that match.
func (c Census) Users(match func(vip netip.AddrPort) bool) []User {
	var users []User
	for user := range c.users {
		if match(user.VIP) {
			users = append(users, user)
		}
	}
	slices.SortFunc(users, func(a, b User) int {
		return cmp.Or(a.PID-b.PID, a.VIP.Compare(b.VIP), cmp.Compare(a.Command, b.Command))
	})
	return slices.CompactFunc(users, func(a, b User) bool { return a.PID == b.PID })
}
