package lab

import (
	"time"
)

// Roll is what an operator does in the course of ControlPlane.Roll.
type Roll struct {
	// Clients are paused for the moment in which etcd's leader hands over. Raft
	// drops what is proposed then, through whichever server and balancer.
	Clients Clients
	// Added is called when a new server is ready.
	Added func(*Server)
	// Drain is called before an old server loses its member.
	Drain func(*Server)
	// Removed is called when its machine and its Node are gone.
	Removed func(*Server)
}

// Roll replaces every server, one by one: add a machine, drain an old one, remove
// its member and cut its power. Like Cluster API, it never removes etcd's leader
// but has it hand over first. The leader goes last, so that happens once.
func (cp *ControlPlane) Roll(roll Roll) {
	l := cp.lab
	l.t.Helper()
	for _, old := range append(cp.Followers(), cp.Leader()) {
		added := cp.AddServer(l.NewMachine(l.unique("cp")))
		roll.Added(added)
		if cp.Leader() == old {
			roll.Clients.pauseFor(func() { cp.MoveLeader(added) })
		}
		roll.Drain(old)
		cp.Decommission(old)
		roll.Removed(old)
	}
}

func (clients Clients) pauseFor(f func()) {
	for _, c := range clients {
		c.Freeze()
	}
	time.Sleep(300 * time.Millisecond) // for what they have already sent
	f()
	for _, c := range clients {
		c.Thaw()
	}
}
