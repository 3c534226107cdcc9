package lab

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/test/lab/programs"
)

// Scheduler is a real kube-scheduler, which exits if it cannot renew its Lease for 10 s.
type Scheduler struct {
	*Process
	cp *ControlPlane
}

// StartScheduler starts one that dials this apiserver directly, as under kubeadm, and waits until it leads.
func (s *Server) StartScheduler() Scheduler {
	s.lab.t.Helper()
	scheduler := Scheduler{s.Start(s.lab.program(programs.Kubernetes("kube-scheduler")), "--kubeconfig="+s.cp.Kubeconfig(s.Backend()), "--secure-port=0"), s.cp}
	scheduler.WaitUntil("the leader", scheduler.KeptItsLease)
	return scheduler
}

// KeptItsLease is an error unless the scheduler runs, and its Lease is current.
func (s Scheduler) KeptItsLease() error {
	lease, err := s.cp.Admin().CoordinationV1().Leases(metav1.NamespaceSystem).Get(context.Background(), "kube-scheduler", metav1.GetOptions{})
	if err == nil && (!s.Running() || time.Since(lease.Spec.RenewTime.Time) > 10*time.Second) {
		return errors.New("the scheduler has lost its Lease")
	}
	return err
}
