package scenario_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

const (
	preDrainHook = "pre-drain.delete.hook.machine.cluster.x-k8s.io/apivip"
	othersHook   = "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup"
)

// clusterAPI stands in for Cluster API's controllers, on its real Machine
// definition, in a cluster that manages itself.
type clusterAPI struct {
	*cluster
	server  *lab.Server
	version string
}

func (c *clusterAPI) request(verb string, name ...string) *rest.Request {
	return c.server.Admin().Discovery().RESTClient().Verb(verb).WarningHandler(rest.NoWarnings{}).
		AbsPath("/apis/cluster.x-k8s.io", c.version, "namespaces/default/machines").Suffix(name...)
}

func (c *clusterAPI) patch(body string, name ...string) {
	c.t.Helper()
	c.must(c.request("PATCH", name...).SetHeader("Content-Type", string(types.MergePatchType)).Body([]byte(body)).Do(c.t.Context()).Error())
}

// addMachine makes a Machine. Its Node, if it has one, has the same name.
func (c *clusterAPI) addMachine(cluster, name string, controlPlane, hasNode bool) {
	c.t.Helper()
	label, group := "cluster.x-k8s.io/deployment-name", `"apiGroup": "infrastructure.cluster.x-k8s.io"`
	if controlPlane {
		label = "cluster.x-k8s.io/control-plane"
	}
	if c.version == "v1beta1" {
		group = `"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1"`
	}
	body := fmt.Appendf(nil, `{
		"apiVersion": "cluster.x-k8s.io/%s", "kind": "Machine",
		"metadata": {"name": %q, "labels": {%q: ""}, "finalizers": ["machine.cluster.x-k8s.io"]},
		"spec": {"clusterName": %q, "bootstrap": {"dataSecretName": "none"}, "infrastructureRef": {%s, "kind": "LabMachine", "name": %[2]q}}
	}`, c.version, name, label, cluster, group)
	c.Eventually(soon, func() error { // the definition may be new
		return c.request("POST").SetHeader("Content-Type", "application/json").Body(body).Do(c.t.Context()).Error()
	})
	if hasNode {
		c.patch(fmt.Sprintf(`{"status": {"nodeRef": {"name": %q}}}`, name), name, "status")
	}
}

func (c *clusterAPI) deleteMachine(name string) time.Time {
	c.t.Helper()
	c.must(c.request("DELETE", name).Do(c.t.Context()).Error())
	return c.Notef("the Machine %s is deleted", name)
}

func (c *clusterAPI) annotations(name string) map[string]string {
	c.t.Helper()
	body, err := c.request("GET", name).DoRaw(c.t.Context())
	c.must(err)
	var machine metav1.PartialObjectMetadata
	c.must(json.Unmarshal(body, &machine))
	return machine.Annotations
}

func (c *clusterAPI) hooked(name string, want bool) error {
	_, got := c.annotations(name)[preDrainHook]
	return equal(name+" has the hook", got, want)
}

func (c *clusterAPI) waitHooked(want bool, names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.Eventually(soon, func() error { return c.hooked(name, want) })
	}
}

// reconcileDeletion does as the Machine controller: it copies annotations to the
// Node, and goes no further while there is a pre-drain hook.
func (c *clusterAPI) reconcileDeletion(name string) (waiting error) {
	for key, value := range c.annotations(name) {
		if strings.HasPrefix(key, "node.cluster.x-k8s.io/") {
			c.annotateNode(name, key, value)
		}
		if strings.HasPrefix(key, "pre-drain.delete.hook.machine.cluster.x-k8s.io") {
			waiting = fmt.Errorf("%s waits for %s", name, key)
		}
	}
	c.patch(`{"status": {"conditions": [{"type": "Deleting", "status": "True", "reason": "WaitingForPreDrainHook",
		"message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}}`, name, "status")
	return waiting
}

// installHook applies the manifest, and returns what starts its container's
// command line, as its user and with its account's token.
func (c *clusterAPI) installHook() func(flags ...string) *lab.Process {
	c.t.Helper()
	c.kubectl(c.server, "apply", "--warnings-as-errors", "-f", "../../deploy/capi-hook.yaml") // a pod that is not "restricted" is a warning
	var deployment appsv1.Deployment
	c.must(json.Unmarshal([]byte(c.kubectl(c.server, "get", "deployment/apivip-capi-hook", "-n", "apivip-capi", "-o", "json")), &deployment))
	pod := deployment.Spec.Template.Spec
	c.must(equal("the pod's user", *pod.SecurityContext.RunAsUser, unprivilegedID))
	issued, err := c.server.Admin().CoreV1().ServiceAccounts(deployment.Namespace).
		CreateToken(c.t.Context(), pod.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	c.must(err)
	user := c.newUnprivileged(c.NewMachine("management"))
	user.writeKubeconfig(c.server, issued.Status.Token)
	return func(flags ...string) *lab.Process { return user.start(append(pod.Containers[0].Args, flags...)...) }
}

// installMachines applies the definition as it is, or cut back to v1beta1 as it
// was before Cluster API 1.11.
func (c *clusterAPI) installMachines(version string) {
	c.t.Helper()
	source, err := programs.ClusterAPI.Source("sigs.k8s.io/cluster-api")
	c.must(err)
	path := source + "/core/config/crd/bases/cluster.x-k8s.io_machines.yaml"
	if c.version = version; version == "v1beta1" {
		text, err := os.ReadFile(path)
		c.must(err)
		path = c.WriteFile("machines.yaml", []byte(strings.NewReplacer(
			"    served: true\n    storage: false\n", "    served: true\n    storage: true\n",
			"    served: true\n    storage: true\n", "    served: false\n    storage: false\n",
		).Replace(string(text))))
	}
	c.kubectl(c.server, "apply", "--server-side", "-f", path)
}

// Cluster API replaces a control-plane machine. Its own controllers do not run.
func TestClusterAPIHook(t *testing.T) {
	const window = 6 * time.Second // in less, the deadline may come before a quiet moment
	c := &clusterAPI{cluster: newCluster(t, lab.ControlPlaneOptions{Servers: 2})}
	c.server = c.Leader()
	old := c.Followers()[0]
	c.startAgent(lab.AgentOptions{Config: configOf(fmt.Sprint("drainWindow: ", window))})
	start := c.installHook()

	c.Notef("the hook comes before Cluster API, which is an old one")
	c.wantExit(start("--cleanup"), false, "has no Cluster API")
	hook := start("--window=" + window.String())
	c.installMachines("v1beta1")
	c.addMachine("self", c.server.Name, true, true)
	c.addMachine("self", "worker", false, true)
	c.addMachine("self", "never-booted", true, false)
	c.waitHooked(true, c.server.Name, "never-booted")
	c.must(c.hooked("worker", false))

	c.Notef("a Machine with no Node is not held")
	c.deleteMachine("never-booted")
	c.waitSaid(hook, "machine=default/never-booted reason=\"it has no Node\"")
	c.must(c.hooked("never-booted", false))

	c.Notef("Cluster API is upgraded, which ends the watch; and someone strips a hook")
	c.installMachines("v1beta2")
	c.addMachine("self", old.Name, true, true)
	c.patch(fmt.Sprintf(`{"metadata": {"annotations": {%q: null, %q: ""}}}`, preDrainHook, othersHook), c.server.Name)
	c.waitHooked(true, c.server.Name, old.Name)

	c.Notef("a machine goes, and the hook crashes in mid-window")
	clients := c.startClients(c.worker)
	c.deleteMachine(old.Name)
	c.waitSaid(hook, "msg=draining machine=default/"+old.Name)
	hook.Kill()
	hook = start("--window=" + window.String())
	c.Notef("the manager has just restarted, and waits for its lease")
	c.Consistently(window+6*time.Second, func() error { return c.hooked(old.Name, true) })
	c.waitSaid(hook, "msg=nudged machine=default/"+old.Name) // or an unpaused Cluster's would never be looked at
	c.must(equal("whether that changed the Machine", c.annotations(old.Name)[preDrainHook] != "apivip", true))
	awaited := time.Now()
	c.Eventually(soon, func() error { return c.reconcileDeletion(old.Name) })
	c.must(equal("held for the window", time.Since(awaited) > window+5*time.Second, true))
	c.must(c.agent.InState(model.Draining, old.Backend()))
	c.must(equal("clients left on "+old.Name, len(clients.On(old)), 0))
	c.Decommission(old)
	c.patch(`{"metadata": {"finalizers": null}}`, old.Name)
	c.wantUnharmed(clients)
	clients.Close()

	c.Notef("a whole cluster is deleted")
	hook.Stop()
	hook = start("--window=30m", "--deadline=1h")
	c.addMachine("doomed", "doomed-1", true, true)
	c.addMachine("doomed", "doomed-2", true, true)
	c.addMachine("self", "unlucky", true, true)
	c.waitHooked(true, "doomed-1", "doomed-2", "unlucky")
	c.deleteMachine("doomed-1")
	c.deleteMachine("doomed-2")
	c.waitHooked(false, "doomed-1", "doomed-2")

	c.Notef("a hook that never lives for a whole window still keeps the deadline")
	hook.Stop()
	deleted := c.deleteMachine("unlucky")
	c.Eventually(soon, func() error {
		hook = start("--window=1s", "--deadline=6s")
		time.Sleep(2 * time.Second)
		hook.Kill()
		return c.hooked("unlucky", false)
	})
	c.must(equal("held until the deadline", time.Since(deleted) > 4*time.Second, true))
	c.must(equal("unlucky is drained by", model.DrainedBy(c.annotations("unlucky")), model.MachineDrainAnnotation))

	c.Notef("cleanup")
	c.wantExit(start("--cleanup"), true, "Removed the hook from default/"+c.server.Name)
	c.must(equal("annotations", fmt.Sprint(c.annotations(c.server.Name)), fmt.Sprint(map[string]string{othersHook: ""})))
}
