package main

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

// throughAPI makes a fault that the lab strikes and mends with API requests. No two overlap, as
// one could hold up the other's requests.
func throughAPI(inject, repair func()) outage.Fault {
	return outage.Fault{Takes: []outage.Part{{Name: "API"}}, Needs: outage.WholeCluster, Inject: inject, Repair: repair}
}

func (s *stage) addDeadWebhook() outage.Fault {
	return throughAPI(outage.Undoable(func() func() { return s.CP.AddDeadWebhook(3 * time.Second) }))
}

func (s *stage) rejectTokens() outage.Fault {
	return throughAPI(func() {
		s.CP.RecreateServiceAccounts()
		s.CP.WaitTokensRejected()
	}, s.CP.RotateTokens)
}

func (s *stage) rotateTokens() outage.Fault { return throughAPI(s.CP.RotateTokens, nil) }

func (s *stage) revokeRoles() outage.Fault { return throughAPI(outage.Undoable(s.CP.RevokeRoles)) }

func (s *stage) fillPriorityLevel() outage.Fault {
	return throughAPI(outage.Undoable(s.CP.FillPriorityLevel))
}

// drainServer does no harm, so it excuses no cut.
func (s *stage) drainServer() outage.Fault {
	v := s.AnySeat()
	annotate := func(value string) {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, model.DrainAnnotation, value)
		s.Eventually(outage.WaitLimit, func() error {
			_, err := s.CP.Admin().CoreV1().Nodes().Patch(context.Background(), v.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
		s.Notef("%s: its drain annotation is %s", v, value)
	}
	f := throughAPI(func() { annotate(`"true"`) }, func() { annotate("null") })
	f.Victim = v.Server
	return f
}

func (s *stage) listRestoredCopy() outage.Fault {
	return s.listStranger("copy", func(m *lab.Machine) { s.CP.StartCopy(s.CP.Snapshot(), m) })
}

func (s *stage) listImpostor() outage.Fault {
	return s.listStranger("impostor", func(m *lab.Machine) { s.CP.StartImpostor(m, m.Name) })
}

// listStranger gives the cluster a control-plane Node for a machine that serves something else.
func (s *stage) listStranger(name string, serve func(*lab.Machine)) outage.Fault {
	var m *lab.Machine
	f := throughAPI(func() {
		s.CP.RegisterNode(m, map[string]string{"node-role.kubernetes.io/control-plane": ""})
		s.Notef("%s: has a Node with the control-plane label", m)
	}, func() {
		s.Eventually(outage.WaitLimit, func() error {
			if err := s.CP.Admin().CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	})
	f.Prepare = func() {
		m = s.NewMachineAt(name, lab.Spare(strangerNumber))
		serve(m)
	}
	f.Tidy = func() { removeMachine(m) }
	return f
}
