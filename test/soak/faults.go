package main

import (
	"fmt"
	"syscall"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// A fault is one thing to break, with all its choices made.
type fault struct {
	kind   string
	victim fmt.Stringer
	// takes names what it needs for itself. Faults that share any do not overlap.
	takes []part
	harm  harm
	// A change of members needs a whole etcd, so it is struck first and mended last.
	changesMembers bool
	inject, repair func()
	// prelude, if set, strikes another server first, and keeps the ledger for that itself.
	prelude func()
}

// A part is something on a machine, or on none.
type part struct {
	machine *lab.Machine
	name    string
}

func partsOf(m *lab.Machine, names ...string) (parts []part) {
	for _, name := range names {
		parts = append(parts, part{m, name})
	}
	return parts
}

// kinds has a way to draw each kind of fault.
var kinds = []struct {
	name string
	draw func(*soak) fault
}{
	{"apiserver killed", (*soak).killAPIServer},
	{"apiserver stopped", (*soak).stopAPIServer},
	{"apiserver frozen", (*soak).freezeAPIServer},
	{"two apiservers frozen", (*soak).freezeTwoAPIServers},
	{"etcd killed", (*soak).killEtcd},
	{"etcd frozen", (*soak).freezeEtcd},
	{"etcd members stall in turn", (*soak).stallInTurn},
	{"server unplugged", (*soak).unplugServer},
	{"server cut off from its peers", (*soak).cutOffFromPeers},
	{"server cut off from a worker", (*soak).cutOffFromWorker},
	{"worker unplugged", (*soak).unplugWorker},
	{"member removed and added again", (*soak).readdMember},
	{"member removed and machine replaced", (*soak).replaceMember},
	{"agent killed", (*soak).killAgent},
	{"agent frozen", (*soak).freezeAgent},
	{"agent upgraded or rolled back", (*soak).upgradeAgent},
	{"worker rebooted", (*soak).rebootWorker},
	{"good config", (*soak).editConfig},
	{"bad config", (*soak).spoilConfig},
	{"pod churn", (*soak).churnPods},
	{"disk full", (*soak).fillDisk},
}

func pick[T any](s *soak, choices []T) T { return choices[s.random.IntN(len(choices))] }

func (s *soak) anySeat() *seat     { return &s.seats[s.random.IntN(len(s.seats))] }
func (s *soak) anyWorker() *worker { return pick(s, s.workers[:]) }

// upTo returns a random duration.
func (s *soak) upTo(most time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(most)))
}

// on makes a fault of a server's part.
func on(server *seat, part string, h harm, inject, repair func()) fault {
	h.backend = server.Backend()
	return fault{victim: server.Server, takes: partsOf(server.Machine, part), harm: h, inject: inject, repair: repair}
}

// do drops the time that the lab's faults return.
func do(f func() time.Time) func() { return func() { f() } }

func (s *soak) killAPIServer() fault {
	v := s.anySeat()
	return on(v, "apiserver", harm{plain: true}, do(v.APIServer.Kill), v.APIServer.Start)
}

func (s *soak) stopAPIServer() fault {
	v := s.anySeat()
	return on(v, "apiserver", harm{}, func() { v.APIServer.Signal(syscall.SIGTERM) }, func() {
		killIfRunning(v.APIServer)
		v.APIServer.Start()
	})
}

func (s *soak) freezeAPIServer() fault {
	v := s.anySeat()
	return on(v, "apiserver", harm{}, do(v.APIServer.Freeze), do(v.APIServer.Thaw))
}

func (s *soak) twoSeats() (first, second *seat) {
	order := s.random.Perm(len(s.seats))
	return &s.seats[order[0]], &s.seats[order[1]]
}

func (s *soak) freezeTwoAPIServers() fault {
	first, second := s.twoSeats()
	apart, end := s.upTo(longestStand), func() {}
	f := on(second, "apiserver", harm{}, do(second.APIServer.Freeze), func() {
		first.APIServer.Thaw()
		second.APIServer.Thaw()
		end()
	})
	f.victim, f.takes = pair{first.Machine, second.Machine}, append(f.takes, part{first.Machine, "apiserver"})
	f.prelude = func() {
		end = s.ledger.open(harm{backend: first.Backend()})
		first.APIServer.Freeze()
		time.Sleep(apart)
	}
	return f
}

// stallInTurn is a rolling defragmentation.
func (s *soak) stallInTurn() fault {
	first, second := s.twoSeats()
	lasts := s.upTo(2 * longestStand)
	f := on(second, "etcd", harm{vote: true}, do(second.Etcd.Freeze), do(second.Etcd.Thaw))
	f.victim, f.takes = pair{first.Machine, second.Machine}, append(f.takes, part{first.Machine, "etcd"})
	f.prelude = func() {
		defer s.ledger.open(harm{backend: first.Backend(), vote: true})()
		first.Etcd.Freeze()
		time.Sleep(lasts)
		first.Etcd.Thaw()
	}
	return f
}

func (s *soak) killEtcd() fault {
	v := s.anySeat()
	return on(v, "etcd", harm{vote: true}, do(v.Etcd.Kill), v.Etcd.Start)
}

func (s *soak) freezeEtcd() fault {
	v := s.anySeat()
	return on(v, "etcd", harm{vote: true}, do(v.Etcd.Freeze), do(v.Etcd.Thaw))
}

func (s *soak) unplugServer() fault {
	v := s.anySeat()
	return on(v, "link", harm{vote: true, plain: true}, do(v.Unplug), do(v.Plug))
}

func (s *soak) cutOffFromPeers() fault {
	v := s.anySeat()
	return on(v, "link", harm{vote: true}, func() { v.Partition(s.peersOf(v.Server)...) }, do(v.Heal))
}

func (s *soak) cutOffFromWorker() fault {
	v, w := s.anySeat(), s.anyWorker()
	return fault{
		victim: pair{v.Machine, w.Machine}, takes: partsOf(w.Machine, "link"), harm: harm{backend: v.Backend(), worker: w, plain: true},
		inject: func() { w.Partition(v.Machine) }, repair: do(w.Heal),
	}
}

type pair [2]*lab.Machine

func (p pair) String() string { return p[0].Name + " and " + p[1].Name }

func (s *soak) unplugWorker() fault {
	w := s.anyWorker()
	return fault{victim: w, takes: partsOf(w.Machine, "link"), harm: harm{worker: w, isolated: true}, inject: do(w.Unplug), repair: do(w.Plug)}
}

func (s *soak) readdMember() fault { return s.removeMember(harm{vote: true}, s.rejoin) }
func (s *soak) replaceMember() fault {
	return s.removeMember(harm{vote: true, vanishes: true}, s.replace)
}

func (s *soak) removeMember(h harm, refill func(*seat)) fault {
	v := s.anySeat()
	f := on(v, "etcd", h, do(v.RemoveMember), func() { refill(v) })
	f.takes, f.changesMembers = append(f.takes, part{name: "members"}, part{v.Machine, "apiserver"}), true
	return f
}

// ofAgent makes a fault of the agent on one of these workers, or less often on a server.
func (s *soak) ofAgent(workers ...*worker) (fault, *lab.Agent) {
	if v := s.anySeat(); s.random.IntN(3) == 0 {
		return fault{victim: v.Server, takes: partsOf(v.Machine, "agent")}, v.agent
	}
	w := pick(s, workers)
	return fault{victim: w, takes: partsOf(w.Machine, "agent"), harm: harm{worker: w, agentless: true}}, w.agent
}

func (s *soak) killAgent() fault {
	f, agent := s.ofAgent(s.restless())
	f.inject, f.repair = do(agent.Kill), agent.Start
	return f
}

func (s *soak) freezeAgent() fault {
	f, agent := s.ofAgent(s.workers[:]...)
	f.inject, f.repair = do(agent.Freeze), do(agent.Thaw)
	return f
}

// upgradeAgent kills the other release once, at about the time that it takes over.
func (s *soak) upgradeAgent() fault {
	f, agent := s.ofAgent(s.restless())
	lives := s.upTo(time.Second)
	f.harm, f.repair = harm{}, func() {}
	f.inject = func() {
		agent.Options.Binary = map[string]string{"": s.nextRelease}[agent.Options.Binary]
		agent.Restart()
		time.Sleep(lives)
		agent.Kill()
		agent.Start()
	}
	return f
}

// rebootWorker leaves the clients with nothing but what `restore` makes of the disk.
func (s *soak) rebootWorker() fault {
	w := s.restless()
	return fault{
		victim: w, takes: partsOf(w.Machine, "agent", "pods"), harm: harm{worker: w, agentless: true}, repair: w.agent.Start,
		inject: func() {
			s.watch.dismiss(func(p *observer) bool { return p.worker == w })
			w.Reboot()
			if _, err := w.Apivip("restore"); err != nil {
				s.score.violated(lastKnownGood, "restore on %s: %v", w, err)
			}
			s.startLoad(w)
		},
	}
}

func (s *soak) editConfig() fault {
	w, good := s.anyWorker(), pick(s, goodConfigs)
	return fault{victim: w, takes: partsOf(w.Machine, "config"), inject: func() { w.configure(good) }, repair: func() {}}
}

func (s *soak) spoilConfig() fault {
	w, bad := s.anyWorker(), pick(s, badConfigs)
	return fault{victim: w, takes: partsOf(w.Machine, "config"), inject: func() { w.agent.SetConfig(bad) }, repair: func() { w.configure(w.config) }}
}

// churnPods deletes its pods with their connections open.
func (s *soak) churnPods() fault {
	w := s.anyWorker()
	pods := make([]*lab.Pod, 1+s.random.IntN(4))
	return fault{
		victim: w, takes: partsOf(w.Machine, "pods"),
		inject: func() {
			for i := range pods {
				pods[i] = w.NewPod(fmt.Sprint(w, "-job-", i))
				s.startObserver(w, &pods[i].Host, s.cp.Service())
			}
		},
		repair: func() {
			for _, pod := range pods {
				s.watch.dismiss(func(p *observer) bool { return p.host == &pod.Host })
				pod.Delete()
			}
		},
	}
}

// fillDisk changes the config too, so that the agent has something to write.
func (s *soak) fillDisk() fault {
	w, good := s.anyWorker(), pick(s, goodConfigs)
	return fault{
		victim: w, takes: partsOf(w.Machine, "disk", "config"), repair: do(w.FreeDisk),
		inject: func() {
			w.FillDisk()
			w.configure(good)
		},
	}
}
