package scenario_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

var controlPlaneRole = map[string]string{"node-role.kubernetes.io/control-plane": ""}

func (c *cluster) drainedBy(s *lab.Server) string {
	c.t.Helper()
	node, err := c.Admin().CoreV1().Nodes().Get(c.t.Context(), s.Name, metav1.GetOptions{})
	c.must(err)
	return model.DrainedBy(node.Annotations)
}

// The rights that docs/reference/security.md names, less that to the records, which an operator may lack.
const drainerRights = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: drainer}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [apivip], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
`

// An operator at a laptop drains, is refused, and changes their mind.
func TestDrainCommand(t *testing.T) {
	const window = 6 * time.Second // in less, the deadline may come before a quiet moment
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	a, b := c.Servers[0], c.Servers[1]
	c.RegisterNode(c.worker, nil)
	c.startAgent(lab.AgentOptions{Config: c.publishConfig(fmt.Sprint("drainWindow: ", window))})

	me := c.newUnprivileged(c.NewMachine("laptop"))
	c.wantExit(me.start("drain", a.Name), false, "no cluster is configured")
	c.kubectl(b, "create", "-f", c.WriteFile("drainer.yaml", []byte(drainerRights)))
	token, err := os.ReadFile(c.KubeconfigWith(lab.KubeconfigOptions{ServiceAccount: "drainer", ClusterRole: "drainer"}) + ".token")
	c.must(err)
	me.writeKubeconfig(b, string(token))
	c.WaitListed(a, b)
	c.Eventually(soon, func() error { return me.start("undrain", a.Name).Wait() }) // until the role is in force

	c.Notef("slips of the finger")
	c.wantExit(me.start("drain", a.Name, "--context=stranger"), false, "Unauthorized")
	c.wantExit(me.start("drain", "cp-x"), false, "there is no Node cp-x; the control plane has cp-a, cp-b")
	c.wantExit(me.start("drain", "worker"), false, "worker is not a control-plane Node")
	c.wantExit(me.start("__complete", "drain", "cp"), true, "cp-a\ncp-b\n")

	c.Notef("a drain, for the configured window")
	clients := c.startClients(c.worker)
	c.wantExit(me.start("drain", "node/"+a.Name, "--wait"), false, "cp-a is draining. Its clients go to cp-b.", "forbidden", "Without the records nothing can show")
	began := time.Now()
	c.wantExit(me.start("drain", a.Name, "--wait", "--force"), true, "0s of 6s", "This went by time alone, as --force allows")
	c.must(equal("waited out the window", time.Since(began) > window, true))
	c.Eventually(soon, func() error { return equal("clients on "+b.Name, len(clients.On(b)), len(clients)) })
	c.wantUnharmed(clients)
	clients.Close()
	c.wantExit(me.start("drain", a.Name), true, "was draining already")

	c.Notef("with no agent beside the server, the other nodes' records show it")
	c.kubectl(b, "create", "role", "records", "--namespace=apivip-nodes", "--verb=list", "--resource=configmaps")
	c.kubectl(b, "create", "rolebinding", "records", "--namespace=apivip-nodes", "--role=records", "--group=system:serviceaccounts")
	c.Eventually(soon, func() error { return me.start("status", "--cluster").Wait() }) // until the role is in force
	c.wantExit(me.start("drain", a.Name, "--wait", "--timeout=8s"), false, "nothing shows that cp-a is drained", "cp-b has no record")
	onB := b.StartAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(b.Backend())})
	c.wantExit(me.start("drain", a.Name, "--wait"), true, "cp-a is drained: every other Ready Node reports", "No agent there counted")

	c.Notef("the last backend")
	c.wantExit(me.start("drain", b.Name), false, "no other apiserver is healthy", "cp-a is draining, by apivip.io/drain")
	c.must(equal("cp-b is drained by", c.drainedBy(b), ""))
	waiting := me.start("drain", a.Name, "--wait", "--window=5s", "--timeout=7s")
	c.waitSaid(waiting, "0s of 5s")
	waiting.Freeze()
	c.wantExit(me.start("drain", b.Name, "--force"), true, "No other apiserver is known to be healthy")
	waiting.Thaw()
	c.wantExit(waiting, false, "do not remove cp-a")
	c.wantExit(me.start("undrain", b.Name), true, "cp-b is no longer draining")

	c.Notef("undrain, while someone waits")
	waiting = me.start("drain", a.Name, "--wait", "--window=1m")
	c.waitSaid(waiting, "0s of 1m")
	c.wantExit(me.start("undrain", a.Name), true)
	c.wantExit(waiting, false, "someone has undrained cp-a")
	c.wantExit(me.start("undrain", a.Name), true, "cp-a was not draining")
	c.waitInUse(c.agent, a.Backend(), b.Backend())

	c.Notef("two operators at once")
	for range 3 {
		first, second := me.start("drain", a.Name), me.start("drain", b.Name)
		for s, p := range map[*lab.Server]*lab.Process{a: first, b: second} {
			succeeded := p.Wait() == nil
			c.must(equal(s.Name+" is drained", c.drainedBy(s) != "", succeeded))
		}
		c.must(equal("both are drained", c.drainedBy(a) != "" && c.drainedBy(b) != "", false))
		c.annotateNode(a.Name, model.DrainAnnotation, "false")
		c.annotateNode(b.Name, model.DrainAnnotation, "false")
	}
	c.waitInUse(c.agent, a.Backend(), b.Backend())

	c.Notef("k3s and RKE2 remove a member")
	for _, annotation := range []string{"etcd.k3s.cattle.io/remove", "etcd.rke2.cattle.io/remove"} {
		c.annotateNode(a.Name, annotation, "true")
		c.agent.WaitState(model.Draining, a.Backend())
		c.wantExit(me.start("undrain", a.Name), false, "cp-a is still drained by "+annotation)
		c.annotateNode(a.Name, annotation, "false") // as a rejoin does
		c.waitInUse(c.agent, a.Backend(), b.Backend())
	}

	c.Notef("the Node is deleted in mid-drain")
	waiting = me.start("drain", a.Name, "--wait", "--window=3s")
	c.agent.WaitState(model.Draining, a.Backend())
	c.must(c.Admin().CoreV1().Nodes().Delete(t.Context(), a.Name, metav1.DeleteOptions{}))
	c.wantExit(waiting, true, "cp-a is drained")
	c.Consistently(time.Second, func() error { return c.agent.InState(model.Draining, a.Backend()) })
	c.wantSpread(c.worker.Dial(c.Service(), 4), b.Backend())

	c.Notef("a new Node takes its name")
	c.RegisterNode(a.Machine, controlPlaneRole)
	late := `{"metadata": {"uid": "that-of-the-old-node", "annotations": {"apivip.io/drain": "true"}}}` // as drain writes it
	_, err = c.Admin().CoreV1().Nodes().Patch(t.Context(), a.Name, types.MergePatchType, []byte(late), metav1.PatchOptions{})
	c.must(equal("a patch for the old Node is refused", apierrors.IsInvalid(err) || apierrors.IsConflict(err), true))
	c.waitInUse(c.agent, a.Backend(), b.Backend())

	c.Notef("a heartbeat has news that the EndpointSlice has not")
	onB.Stop()
	c.StartHeartbeats()
	a.APIServer.Kill()
	c.Eventually(soon, func() error {
		lease, err := b.Admin().CoordinationV1().Leases(lab.Namespace).Get(t.Context(), a.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return equal("the heartbeat of cp-a", lease.Annotations["apivip.io/state"], string(model.Unready))
	})
	c.wantExit(me.start("drain", b.Name), false, "cp-a says in its heartbeat that it is unready")
}
