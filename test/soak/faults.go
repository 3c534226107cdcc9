package main

import (
	"fmt"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

// kinds has a way to draw each kind of fault.
var kinds = []struct {
	name string
	draw func(*soak) outage.Fault
}{
	{"apiserver killed", (*soak).KillAPIServer},
	{"apiserver stopped", (*soak).StopAPIServer},
	{"apiserver frozen", (*soak).FreezeAPIServer},
	{"two apiservers frozen", (*soak).FreezeTwoAPIServers},
	{"etcd killed", (*soak).KillEtcd},
	{"etcd frozen", (*soak).FreezeEtcd},
	{"etcd members stall in turn", (*soak).StallInTurn},
	{"server unplugged", (*soak).UnplugServer},
	{"server cut off from its peers", (*soak).CutOffFromPeers},
	{"server cut off from a worker", (*soak).CutOffFromWorker},
	{"worker unplugged", (*soak).UnplugWorker},
	{"member removed and added again", (*soak).ReaddMember},
	{"member removed and machine replaced", (*soak).ReplaceMember},
	{"agent killed", (*soak).KillAgent},
	{"agent frozen", (*soak).FreezeAgent},
	{"agent upgraded or rolled back", (*soak).UpgradeAgent},
	{"worker rebooted", (*soak).rebootWorker},
	{"good config", (*soak).EditConfig},
	{"bad config", (*soak).SpoilConfig},
	{"pod churn", (*soak).churnPods},
	{"disk full", (*soak).FillDisk},
}

// rebootWorker leaves the clients with nothing but what `restore` makes of the disk.
func (s *soak) rebootWorker() outage.Fault {
	w := s.Restless()
	return outage.Fault{
		Victim: w, Takes: outage.PartsOf(w.Machine, "agent", "pods"), Harm: outage.Harm{Worker: w, Agentless: true}, Repair: w.Agent.Start,
		Inject: func() {
			s.watch.dismiss(func(p *observer) bool { return p.worker == w })
			w.Reboot()
			if _, err := w.Apivip("restore"); err != nil {
				s.score.violated(lastKnownGood, "restore on %s: %v", w, err)
			}
			s.startLoad(w)
		},
	}
}

// churnPods deletes its pods with their connections open.
func (s *soak) churnPods() outage.Fault {
	w := s.AnyWorker()
	pods := make([]*lab.Pod, 1+s.Random.IntN(4))
	return outage.Fault{
		Victim: w, Takes: outage.PartsOf(w.Machine, "pods"),
		Inject: func() {
			for i := range pods {
				pods[i] = w.NewPod(fmt.Sprint(w, "-job-", i))
				s.startObserver(w, &pods[i].Host, s.CP.Service())
			}
		},
		Repair: func() {
			for _, pod := range pods {
				s.watch.dismiss(func(p *observer) bool { return p.host == &pod.Host })
				pod.Delete()
			}
		},
	}
}
