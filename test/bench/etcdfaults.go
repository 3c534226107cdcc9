package main

import (
	"slices"
	"syscall"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// memberFault is one way for an apiserver to lose its own etcd member.
type memberFault struct {
	name, title string
	// inject returns when the fault began.
	inject func(cp *lab.ControlPlane, victim *lab.Server) time.Time
	lasts  time.Duration
	repair func(victim *lab.Server)
	// gapLimit is the target for a follower.
	gapLimit spread
}

func gapLimit(median, worst float64) spread {
	return spread{figure{value: median}, figure{value: worst}}
}

const defragName = "defrag"

// The defragmentation comes last, because its large database would slow every restart.
var memberFaults = []memberFault{
	{"removed", "removed, replaced after 3 s", removeMember, 3 * time.Second, (*lab.Server).ReplaceMember, gapLimit(0.5, 1.2)},
	{"sigterm", "SIGTERM, back after 10 s", signalMember(syscall.SIGTERM), 10 * time.Second, restartMember, gapLimit(0.5, 1)},
	{"sigkill", "SIGKILL, back after 3 s", signalMember(syscall.SIGKILL), 3 * time.Second, restartMember, gapLimit(0.5, 1)},
	{"still4", "stands still for 4 s", signalMember(syscall.SIGSTOP), 4 * time.Second, thawMember, gapLimit(1.2, 2)},
	{"still17", "stands still for 17 s", signalMember(syscall.SIGSTOP), 17 * time.Second, thawMember, gapLimit(1.2, 2)},
	{"peers", "loses its peers for 5 s", isolateMember, 5 * time.Second, func(s *lab.Server) { s.Heal() }, gapLimit(1.2, 2)},
	{defragName, "is defragmented", defragment, 0, func(*lab.Server) {}, gapLimit(1.2, 2)},
}

func (f memberFault) String() string { return f.name }

func signalMember(signal syscall.Signal) func(*lab.ControlPlane, *lab.Server) time.Time {
	return func(_ *lab.ControlPlane, victim *lab.Server) time.Time { return victim.Etcd.Signal(signal) }
}

func restartMember(victim *lab.Server) {
	_ = victim.Etcd.Wait() // it ends by the signal
	victim.Etcd.Start()
}

func thawMember(victim *lab.Server) { victim.Etcd.Thaw() }

func isolateMember(cp *lab.ControlPlane, victim *lab.Server) time.Time {
	others := slices.DeleteFunc(slices.Clone(cp.Servers), func(s *lab.Server) bool { return s == victim })
	return victim.PartitionPort(lab.EtcdPeerPort, others[0].Machine, others[1].Machine)
}

func defragment(_ *lab.ControlPlane, victim *lab.Server) time.Time {
	began := time.Now()
	victim.Defragment()
	return began
}
