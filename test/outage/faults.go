package outage

import (
	"fmt"
	"syscall"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// A Fault is one thing to break, with all its choices made. Drawing one changes nothing.
type Fault struct {
	Kind   string
	Victim fmt.Stringer // nil if that is the whole cluster
	// Takes names what it needs for itself. Faults that share any do not overlap.
	Takes []Part
	Needs Need
	Harm  Harm
	// Prelude, if set, strikes another server first, and keeps the ledger for that itself.
	Prelude func()
	Inject  func()
	Repair  func() // may be nil
	// Prepare and Tidy, if set, run before a round's clients start and after they have ended.
	// Only the twin has such moments.
	Prepare, Tidy func()
}

// A Need is what must work for a fault to be injected and repaired. Within a round, the
// fault with the greater need is struck first and mended last.
type Need int

// The needs.
const (
	Nothing   Need = iota
	WholeEtcd      // as for a change of members
	WholeCluster
)

// A Part is something on a machine, or on none.
type Part struct {
	Machine *lab.Machine
	Name    string
}

// PartsOf names parts of one machine.
func PartsOf(m *lab.Machine, names ...string) (parts []Part) {
	for _, name := range names {
		parts = append(parts, Part{m, name})
	}
	return parts
}

// Pair is a victim of two machines.
type Pair [2]*lab.Machine

func (p Pair) String() string { return p[0].Name + " and " + p[1].Name }

// On makes a fault of a server's part.
func On(server *Seat, part string, h Harm, inject, repair func()) Fault {
	h.Backend = server.Backend()
	return Fault{Victim: server.Server, Takes: PartsOf(server.Machine, part), Harm: h, Inject: inject, Repair: repair}
}

// Do drops the time that the lab's faults return.
func Do(f func() time.Time) func() { return func() { f() } }

// Undoable splits a fault of the lab that returns its own end.
func Undoable(strike func() (undo func())) (inject, repair func()) {
	var undo func()
	return func() { undo = strike() }, func() { undo() }
}

// KillAPIServer draws a SIGKILL.
func (c *Cluster) KillAPIServer() Fault {
	v := c.AnySeat()
	return On(v, "apiserver", Harm{Plain: true}, Do(v.APIServer.Kill), v.APIServer.Start)
}

// StopAPIServer draws a SIGTERM.
func (c *Cluster) StopAPIServer() Fault {
	v := c.AnySeat()
	return On(v, "apiserver", Harm{}, func() { v.APIServer.Signal(syscall.SIGTERM) }, func() { v.RestartAPIServer() })
}

// FreezeAPIServer draws a SIGSTOP.
func (c *Cluster) FreezeAPIServer() Fault {
	v := c.AnySeat()
	return On(v, "apiserver", Harm{}, Do(v.APIServer.Freeze), Do(v.APIServer.Thaw))
}

// FreezeTwoAPIServers draws one SIGSTOP soon after another.
func (c *Cluster) FreezeTwoAPIServers() Fault {
	first, second := c.TwoSeats()
	apart, end := c.UpTo(LongestStand), func() {}
	f := On(second, "apiserver", Harm{}, Do(second.APIServer.Freeze), func() {
		first.APIServer.Thaw()
		second.APIServer.Thaw()
		end()
	})
	f.Victim, f.Takes = Pair{first.Machine, second.Machine}, append(f.Takes, Part{first.Machine, "apiserver"})
	f.Prelude = func() {
		end = c.Ledger.Open(Harm{Backend: first.Backend()})
		first.APIServer.Freeze()
		time.Sleep(apart)
	}
	return f
}

// StallInTurn draws a rolling defragmentation.
func (c *Cluster) StallInTurn() Fault {
	first, second := c.TwoSeats()
	lasts := c.UpTo(2 * LongestStand)
	f := On(second, "etcd", Harm{Vote: true}, Do(second.Etcd.Freeze), Do(second.Etcd.Thaw))
	f.Victim, f.Takes = Pair{first.Machine, second.Machine}, append(f.Takes, Part{first.Machine, "etcd"})
	f.Prelude = func() {
		defer c.Ledger.Open(Harm{Backend: first.Backend(), Vote: true})()
		first.Etcd.Freeze()
		time.Sleep(lasts)
		first.Etcd.Thaw()
	}
	return f
}

// KillEtcd draws a SIGKILL.
func (c *Cluster) KillEtcd() Fault {
	v := c.AnySeat()
	return On(v, "etcd", Harm{Vote: true}, Do(v.Etcd.Kill), v.Etcd.Start)
}

// FreezeEtcd draws a SIGSTOP.
func (c *Cluster) FreezeEtcd() Fault {
	v := c.AnySeat()
	return On(v, "etcd", Harm{Vote: true}, Do(v.Etcd.Freeze), Do(v.Etcd.Thaw))
}

// UnplugServer draws a server that falls silent.
func (c *Cluster) UnplugServer() Fault {
	v := c.AnySeat()
	return On(v, "link", Harm{Vote: true, Plain: true}, Do(v.Unplug), Do(v.Plug))
}

// CutOffFromPeers draws a server that reaches only the workers.
func (c *Cluster) CutOffFromPeers() Fault {
	v := c.AnySeat()
	inject, repair := Undoable(v.CutOffFromPeers)
	return On(v, "link", Harm{Vote: true}, inject, repair)
}

// CutOffFromWorker draws a server that falls silent for one worker's Dialers.
func (c *Cluster) CutOffFromWorker() Fault {
	v, w := c.AnySeat(), c.AnyWorker()
	f := OnPath(v, w, func() (undo func()) { return v.CutOffFrom(w.Dialers()...) })
	f.Harm.Plain = true
	return f
}

// OnPath makes a fault of the path between a server and a worker.
func OnPath(v *Seat, w *Worker, strike func() (undo func())) Fault {
	f := Fault{Victim: Pair{v.Machine, w.Machine}, Takes: PartsOf(w.Machine, "link"), Harm: Harm{Backend: v.Backend(), Worker: w}}
	f.Inject, f.Repair = Undoable(strike)
	return f
}

// UnplugWorker draws a worker that reaches nothing.
func (c *Cluster) UnplugWorker() Fault {
	w := c.AnyWorker()
	return Fault{
		Victim: w, Takes: PartsOf(w.Machine, "link"), Harm: Harm{Worker: w, Isolated: true},
		Inject: w.OnBoth((*lab.Machine).Unplug), Repair: w.OnBoth((*lab.Machine).Plug),
	}
}

// OnBoth returns a function that does one thing to the worker and to its twin.
func (w *Worker) OnBoth(f func(*lab.Machine) time.Time) func() {
	return func() {
		for _, m := range w.Nodes() {
			f(m)
		}
	}
}

// ReaddMember draws an etcd member that is removed, and added again on the same machine.
func (c *Cluster) ReaddMember() Fault { return c.removeMember(Harm{Vote: true}, c.rejoin) }

// ReplaceMember draws an etcd member that is removed, and whose machine is replaced.
func (c *Cluster) ReplaceMember() Fault {
	return c.removeMember(Harm{Vote: true, Vanishes: true}, c.replace)
}

func (c *Cluster) removeMember(h Harm, refill func(*Seat)) Fault {
	v := c.AnySeat()
	f := On(v, "etcd", h, Do(v.RemoveMember), func() { refill(v) })
	f.Takes, f.Needs = append(f.Takes, Part{Name: "members"}, Part{v.Machine, "apiserver"}), WholeEtcd
	return f
}

// OfAgent makes a fault of the agent on one of these workers, or less often on a server. The agent
// is looked up when the fault strikes, as it may not have been started yet.
func (c *Cluster) OfAgent(workers ...*Worker) (Fault, func() *lab.Agent) {
	if v := c.AnySeat(); c.Random.IntN(3) == 0 {
		return Fault{Victim: v.Server, Takes: PartsOf(v.Machine, "agent")}, func() *lab.Agent { return v.Agent }
	}
	w := Pick(c, workers)
	return Fault{Victim: w, Takes: PartsOf(w.Machine, "agent"), Harm: Harm{Worker: w, Agentless: true}}, func() *lab.Agent { return w.Agent }
}

// KillAgent draws a SIGKILL.
func (c *Cluster) KillAgent() Fault {
	f, agent := c.OfAgent(c.Restless())
	f.Inject, f.Repair = func() { agent().Kill() }, func() { agent().Start() }
	return f
}

// FreezeAgent draws a SIGSTOP.
func (c *Cluster) FreezeAgent() Fault {
	f, agent := c.OfAgent(c.Workers...)
	f.Inject, f.Repair = func() { agent().Freeze() }, func() { agent().Thaw() }
	return f
}

// UpgradeAgent draws a change to the other release, which is killed once, at about the time that it takes over.
func (c *Cluster) UpgradeAgent() Fault {
	f, find := c.OfAgent(c.Restless())
	lives := c.UpTo(time.Second)
	f.Harm, f.Inject = Harm{}, func() {
		agent := find()
		if agent.Options.Binary == c.Releases[0] {
			agent.Options.Binary = c.Releases[1]
		} else {
			agent.Options.Binary = c.Releases[0]
		}
		agent.Restart()
		time.Sleep(lives)
		agent.Kill()
		agent.Start()
	}
	return f
}

// EditConfig draws a good config.
func (c *Cluster) EditConfig() Fault {
	w, good := c.AnyWorker(), Pick(c, GoodConfigs)
	return Fault{Victim: w, Takes: PartsOf(w.Machine, "config"), Inject: func() { w.Configure(good) }}
}

// SpoilConfig draws a bad config.
func (c *Cluster) SpoilConfig() Fault {
	w, bad := c.AnyWorker(), Pick(c, badConfigs)
	return Fault{Victim: w, Takes: PartsOf(w.Machine, "config"), Inject: func() { w.Agent.SetConfig(bad) }, Repair: func() { w.Configure(w.Config) }}
}

// FillDisk draws a full disk. It changes the config too, so that the agent has something to write.
func (c *Cluster) FillDisk() Fault {
	w, good := c.AnyWorker(), Pick(c, GoodConfigs)
	return Fault{
		Victim: w, Takes: PartsOf(w.Machine, "disk", "config"), Repair: Do(w.FreeDisk),
		Inject: func() {
			w.FillDisk()
			w.Configure(good)
		},
	}
}
