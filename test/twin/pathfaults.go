package main

import (
	"time"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

const smallMTU = 1300

// onPath makes a fault of the paths from any server.
func (s *stage) onPath(strike func(*outage.Seat) (undo func())) outage.Fault {
	v := s.AnySeat()
	return outage.OnPath(v, s.worker, func() func() { return strike(v) })
}

func losing(percent int) func(*stage) outage.Fault {
	return func(s *stage) outage.Fault {
		return s.onPath(func(v *outage.Seat) func() { return v.LosePackets(percent, s.worker.Dialers()...) })
	}
}

// delayPath takes every link, as the late packets would pass any other fault of the network.
func (s *stage) delayPath() outage.Fault {
	f := s.onPath(func(v *outage.Seat) func() { return v.DelayPackets(300*time.Millisecond, s.worker.Dialers()...) })
	for _, m := range append(s.Seats[0].Peers(), s.Seats[0].Machine, s.front) {
		f.Takes = append(f.Takes, outage.PartsOf(m, "link")...)
	}
	return f
}

func (s *stage) mtuHole() outage.Fault {
	return s.onPath(func(v *outage.Seat) func() { return v.DropLargePackets(smallMTU, s.worker.Dialers()...) })
}

func (s *stage) directMTUHole() outage.Fault {
	return s.onPath(func(v *outage.Seat) func() { return v.DropLargePackets(smallMTU, s.worker.Nodes()...) })
}

func (s *stage) cutDirectPath() outage.Fault {
	return s.onPath(func(v *outage.Seat) func() { return v.CutOffFrom(s.worker.Nodes()...) })
}

// onNodes makes a fault of both nodes' links.
func (s *stage) onNodes(h outage.Harm, inject, repair func()) outage.Fault {
	h.Worker = s.worker
	return outage.Fault{Takes: outage.PartsOf(s.worker.Machine, "link"), Harm: h, Inject: inject, Repair: repair}
}

func (s *stage) leaveOnlyBalancer() outage.Fault {
	inject, repair := outage.Undoable(func() func() { return s.CP.CutOff(s.worker.Nodes()...) })
	return s.onNodes(outage.Harm{Isolated: true}, inject, repair)
}

func (s *stage) renumberNodes() outage.Fault {
	return s.onNodes(outage.Harm{Isolated: true}, s.worker.OnBoth((*lab.Machine).Renumber), nil)
}

func (s *stage) dropNodesDials() outage.Fault {
	inject, repair := onEach(s.worker.Nodes(), (*lab.Machine).DropDials)
	return s.onNodes(outage.Harm{}, inject, repair)
}

func (s *stage) flushConntrack() outage.Fault {
	return s.onNodes(outage.Harm{}, s.worker.OnBoth((*lab.Machine).FlushConntrack), nil)
}

func (s *stage) pauseNodes() outage.Fault {
	pause, resume := onEach(s.worker.Nodes(), (*lab.Machine).Pause)
	return s.onNodes(outage.Harm{}, func() {
		pause()
		time.Sleep(3 * time.Second)
		resume()
	}, nil)
}

func (s *stage) blockJobs() outage.Fault {
	return outage.Fault{Inject: func() {
		for _, n := range s.nodes {
			n.AllowOnlyServices(n.jobs, "drop")
		}
		s.Notef("a policy lets the jobs reach only Services")
	}}
}

func (s *stage) onBalancer(inject, repair func()) outage.Fault {
	return outage.Fault{Takes: outage.PartsOf(s.front, "link"), Inject: inject, Repair: repair}
}

func (s *stage) killBalancer() outage.Fault {
	return s.onBalancer(func() { s.haproxy.Kill() }, s.startBalancer)
}

func (s *stage) freezeBalancer() outage.Fault {
	return s.onBalancer(func() { s.haproxy.Freeze() }, func() { s.haproxy.Thaw() })
}

func (s *stage) unplugBalancer() outage.Fault {
	return s.onBalancer(outage.Do(s.front.Unplug), outage.Do(s.front.Plug))
}
