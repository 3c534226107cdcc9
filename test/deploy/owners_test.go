package deploy_test

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/cluster/record"
	"github.com/apivip/apivip/test/lab"
)

// The cluster has OwnerReferencesPermissionEnforcement, so an agent cannot change an owner.
// No garbage collector runs, and the test deletes what it would.
func TestAgentsNeedNoRightToDelete(t *testing.T) {
	c := newCluster(t)
	c.kubectl("apply", "-f", root+"/deploy/systemd/rbac.yaml") // a pod's token would go with its Node
	own := c.as("apivip:node:"+c.server.Name, "apivip:control-plane")
	c.waitEnforced(own)
	c.installEtcdFiles(etcdFiles[0])
	ctx, name := t.Context(), c.server.Name
	leases, records := c.Admin().CoordinationV1().Leases(lab.Namespace), c.Admin().CoreV1().ConfigMaps(record.Namespace)

	// runAgent waits until a new agent has written both objects, and checks their owners.
	runAgent := func(leaseOwner, recordOwner types.UID) {
		t.Helper()
		began := time.Now()
		agent := c.server.StartAgent(lab.AgentOptions{Kubeconfig: own, Flags: []string{"--heartbeat"}})
		defer agent.Stop()
		c.Eventually(soon, func() error {
			lease, err := leases.Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			stored, err := records.Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			written, err := time.Parse(time.RFC3339Nano, stored.Data["written"])
			if err != nil || written.Before(began) || lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Time.Before(began) {
				return fmt.Errorf("the record was written at %v and the heartbeat at %v, and the agent warns %v", written, lease.Spec.RenewTime, agent.Status().Warnings)
			}
			equal(t, "the owners", []types.UID{ownerOf(lease), ownerOf(stored)}, []types.UID{leaseOwner, recordOwner})
			return nil
		})
	}
	collect := func() {
		c.check(leases.Delete(ctx, name, metav1.DeleteOptions{}))
		c.check(records.Delete(ctx, name, metav1.DeleteOptions{}))
	}

	t.Log("a heartbeat that was first written without an owner is still renewed")
	first := c.nodeUID(name)
	c.check(c.applyLease(own, name))
	runAgent("", first)

	t.Log("new objects get their owner")
	collect()
	runAgent(first, first)

	t.Log("the Node is made anew, and the old objects are written until they are collected")
	c.check(c.Admin().CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}))
	c.RegisterNode(c.server.Machine, map[string]string{roleLabel: ""})
	runAgent(first, first)
	collect()
	runAgent(c.nodeUID(name), c.nodeUID(name))
}

func (c *cluster) nodeUID(name string) types.UID {
	c.t.Helper()
	node, err := c.Admin().CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{})
	c.check(err)
	return node.UID
}

func ownerOf(object metav1.Object) types.UID {
	if owners := object.GetOwnerReferences(); len(owners) > 0 {
		return owners[0].UID
	}
	return ""
}
