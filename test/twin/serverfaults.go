package main

import (
	"syscall"
	"time"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

// onAPIServer makes a fault of any apiserver, from one of the lab's that returns its own end.
func (s *stage) onAPIServer(strike func(*outage.Seat) (undo func())) outage.Fault {
	v := s.AnySeat()
	inject, repair := outage.Undoable(func() func() { return strike(v) })
	return outage.On(v, "apiserver", outage.Harm{}, inject, repair)
}

func (s *stage) stopWithDelay() outage.Fault {
	return s.onDelayedAPIServer(func(apiserver *lab.Daemon) { apiserver.Signal(syscall.SIGTERM) })
}

func (s *stage) hangWhileStopping() outage.Fault {
	return s.onDelayedAPIServer(func(apiserver *lab.Daemon) {
		apiserver.Signal(syscall.SIGTERM)
		time.Sleep(time.Second)
		apiserver.Freeze()
	})
}

func (s *stage) onDelayedAPIServer(strike func(*lab.Daemon)) outage.Fault {
	v := s.AnySeat()
	f := outage.On(v, "apiserver", outage.Harm{}, func() { strike(v.APIServer) }, func() { v.RestartAPIServer() })
	f.Prepare = func() { restartAndWait(v, "--shutdown-delay-duration=5s") }
	return f
}

func restartAndWait(v *outage.Seat, flags ...string) {
	v.RestartAPIServer(flags...)
	v.WaitReady()
}

func (s *stage) rebootServer() outage.Fault {
	v := s.AnySeat()
	f := outage.On(v, "apiserver", outage.Harm{Vote: true}, func() {
		v.APIServer.Signal(syscall.SIGTERM)
		v.Etcd.Signal(syscall.SIGTERM)
	}, func() {
		outage.KillIfRunning(v.APIServer, v.Etcd)
		v.Etcd.Start()
		v.APIServer.Start()
	})
	f.Takes = outage.PartsOf(v.Machine, "apiserver", "etcd")
	return f
}

// returnWith is an apiserver that is restarted with other flags. The fault stands from when it is ready again.
func (s *stage) returnWith(flags func(*lab.Server) []string) outage.Fault {
	f := s.onAPIServer(func(v *outage.Seat) func() {
		restartAndWait(v, flags(v.Server)...)
		return func() { v.RestartAPIServer() }
	})
	f.Needs = outage.WholeEtcd
	return f
}

func (s *stage) returnWithDeadAudit() outage.Fault { return s.returnWith((*lab.Server).DeadAuditFlags) }

func (s *stage) sendGoaways() outage.Fault {
	return s.returnWith(func(*lab.Server) []string { return []string{"--goaway-chance=0.02"} })
}

func (s *stage) refuseAnonymous() outage.Fault {
	return s.returnWith(func(*lab.Server) []string { return []string{"--anonymous-auth=false"} })
}

// The lab must reach the apiserver to see that it has read its files.
func (s *stage) changeFilesOfAPIServer(strike func(*outage.Seat) (undo func())) outage.Fault {
	f := s.onAPIServer(strike)
	f.Needs = outage.WholeEtcd
	return f
}

func (s *stage) expireCertificate() outage.Fault {
	return s.changeFilesOfAPIServer(func(v *outage.Seat) func() {
		v.CertifyUntil(time.Now().Add(-time.Minute))
		return func() { v.CertifyUntil(time.Now().Add(2 * longestRun)) }
	})
}

func (s *stage) dropClientCA() outage.Fault {
	return s.changeFilesOfAPIServer(func(v *outage.Seat) func() {
		v.Withdraw()
		return outage.Do(v.Reinstate)
	})
}

func (s *stage) slowServer() outage.Fault {
	return s.onAPIServer(func(v *outage.Seat) func() { return v.APIServer.LimitCPU(1) })
}

// slowAllServers harms no server in a way of its own, so it excuses no cut.
func (s *stage) slowAllServers() (f outage.Fault) {
	for _, server := range s.Servers() {
		f.Takes = append(f.Takes, outage.PartsOf(server.Machine, "apiserver")...)
	}
	f.Inject, f.Repair = onEach(s.Servers(), func(server *lab.Server) func() { return server.APIServer.LimitCPU(5) })
	return f
}

// onEach is outage.Undoable for a fault that strikes several victims.
func onEach[Victim any](victims []Victim, strike func(Victim) (undo func())) (inject, repair func()) {
	return outage.Undoable(func() func() {
		var undos []func()
		for _, victim := range victims {
			undos = append(undos, strike(victim))
		}
		return func() {
			for _, undo := range undos {
				undo()
			}
		}
	})
}

// overloadServer limits the victim's CPU, or the flood would take both cores of a small machine from all the others.
func (s *stage) overloadServer() outage.Fault {
	f := s.onAPIServer(func(v *outage.Seat) func() {
		lift, stop := v.APIServer.LimitCPU(20), v.Flood(10)
		return func() {
			stop()
			lift()
		}
	})
	f.Prepare = s.CP.StoreBallast
	return f
}

func (s *stage) exhaustServerFiles() outage.Fault {
	return s.onAPIServer(func(v *outage.Seat) func() { return v.APIServer.ExhaustFiles() })
}

func (s *stage) dropSYNs() outage.Fault {
	return s.onAPIServer(func(v *outage.Seat) func() { return v.DropSYNs() })
}

func (s *stage) pauseServer() outage.Fault {
	v := s.AnySeat()
	inject, repair := outage.Undoable(v.Pause)
	f := outage.On(v, "apiserver", outage.Harm{Vote: true}, inject, repair)
	f.Takes = outage.PartsOf(v.Machine, "apiserver", "etcd", "agent")
	return f
}

func (s *stage) slowEtcd() outage.Fault {
	v := s.AnySeat()
	inject, repair := outage.Undoable(func() func() { return v.Etcd.LimitCPU(1) })
	return outage.On(v, "etcd", outage.Harm{Vote: true}, inject, repair)
}

// loseQuorum harms every server alike, so it excuses no cut.
func (s *stage) loseQuorum() outage.Fault {
	first, second := s.TwoSeats()
	f := outage.Fault{
		Victim: outage.Pair{first.Machine, second.Machine},
		Takes:  append(outage.PartsOf(first.Machine, "etcd"), outage.PartsOf(second.Machine, "etcd")...),
	}
	f.Inject, f.Repair = onEach([]*outage.Seat{first, second}, func(v *outage.Seat) func() {
		v.Etcd.Freeze()
		return outage.Do(v.Etcd.Thaw)
	})
	return f
}

func (s *stage) moveLeader() outage.Fault {
	to, alternative := s.TwoSeats()
	if to == s.leader {
		to = alternative
	}
	return outage.Fault{Victim: to.Server, Needs: outage.WholeCluster, Inject: func() { s.CP.MoveLeader(to.Server) }}
}
