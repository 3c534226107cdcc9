package scenario_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

var controlPlaneRole = map[string]string{"node-role.kubernetes.io/control-plane": ""}

// publishConfig puts a config where the chart does, and returns it.
func (c *cluster) publishConfig(lines ...string) string {
	c.t.Helper()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "apivip"}, Data: map[string]string{"config.yaml": configOf(lines...)}}
	_, err := c.Admin().CoreV1().ConfigMaps(lab.Namespace).Create(c.t.Context(), object, metav1.CreateOptions{})
	c.must(err)
	return configOf(lines...)
}

func (c *cluster) annotateNode(name, key, value string) {
	c.t.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, key, value)
	_, err := c.Admin().CoreV1().Nodes().Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	c.must(err)
}

func (c *cluster) drainedBy(s *lab.Server) string {
	c.t.Helper()
	node, err := c.Admin().CoreV1().Nodes().Get(c.t.Context(), s.Name, metav1.GetOptions{})
	c.must(err)
	return model.DrainedBy(node.Annotations)
}

// unprivileged runs apivip on a machine as a user who owns nothing but a home.
type unprivileged struct {
	c      *cluster
	on     *lab.Machine
	binary string
	home   string
}

const unprivilegedID = 65532

func (c *cluster) newUnprivileged(on *lab.Machine) unprivileged {
	c.t.Helper()
	built, err := programs.Apivip()
	c.must(err)
	content, err := os.ReadFile(built)
	c.must(err)
	u := unprivileged{c: c, on: on}
	u.binary = u.write("apivip", content)
	u.home = filepath.Dir(u.binary)
	return u
}

func (u unprivileged) write(name string, content []byte) string {
	u.c.t.Helper()
	// A program that starts meanwhile would keep the file open for writing, and so from running.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := u.c.WriteFile(filepath.Join("home", name), content)
	u.c.must(os.Chown(path, unprivilegedID, unprivilegedID))
	u.c.must(os.Chmod(path, 0o700))
	return path
}

// writeKubeconfig makes ~/.kube/config. Its current context has a token from an
// exec plugin, and the context "stranger" has none.
func (u unprivileged) writeKubeconfig(server *lab.Server, token string) {
	u.c.t.Helper()
	const version = "client.authentication.k8s.io/v1"
	ca, err := os.ReadFile(u.c.CAFile)
	u.c.must(err)
	credential := fmt.Sprintf(`{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}`, version, strings.TrimSpace(token))
	content, err := clientcmd.Write(api.Config{
		Clusters: map[string]*api.Cluster{"lab": {Server: "https://" + server.Backend().String(), CertificateAuthorityData: ca}},
		AuthInfos: map[string]*api.AuthInfo{
			"plugin":   {Exec: &api.ExecConfig{APIVersion: version, Command: "echo", Args: []string{credential}, InteractiveMode: api.NeverExecInteractiveMode}},
			"stranger": {Token: "none"},
		},
		Contexts:       map[string]*api.Context{"lab": {Cluster: "lab", AuthInfo: "plugin"}, "stranger": {Cluster: "lab", AuthInfo: "stranger"}},
		CurrentContext: "lab",
	})
	u.c.must(err)
	u.write(".kube/config", content)
}

func (u unprivileged) start(args ...string) *lab.Process {
	u.c.t.Helper()
	cmd := u.on.Command(u.binary, args...)
	cmd.Dir, cmd.Env = "/", append(cmd.Env, "HOME="+u.home)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: unprivilegedID, Gid: unprivilegedID}}
	return u.on.StartCommand(cmd)
}

// wantExit waits for a command, which must succeed or fail, and say these things.
func (c *cluster) wantExit(p *lab.Process, succeeds bool, says ...string) {
	c.t.Helper()
	if err := p.Wait(); (err == nil) != succeeds {
		c.t.Fatalf("exit: %v, after:\n%s", err, p.Log())
	}
	for _, text := range says {
		if !strings.Contains(p.Log(), text) {
			c.t.Fatalf("no %q in:\n%s", text, p.Log())
		}
	}
}

func (c *cluster) waitSaid(p *lab.Process, text string) {
	c.t.Helper()
	c.Eventually(soon, func() error { return equal("has said "+text, strings.Contains(p.Log(), text), true) })
}

// The rights that docs/drain.md names.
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
	const window = 2 * time.Second
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	a, b := c.Servers[0], c.Servers[1]
	c.RegisterNode(c.worker, nil)
	c.startAgent(lab.AgentOptions{Config: c.publishConfig(fmt.Sprint("drainWindow: ", window))})

	me := c.newUnprivileged(c.NewMachine("laptop"))
	c.wantExit(me.start("drain", a.Name), false, "no cluster is configured")
	_, err := c.worker.Kubectl(c.Kubeconfig(b.Backend()), "create", "-f", c.WriteFile("drainer.yaml", []byte(drainerRights)))
	c.must(err)
	token, err := os.ReadFile(c.KubeconfigWith(lab.KubeconfigOptions{ServiceAccount: "drainer", ClusterRole: "drainer"}) + ".token")
	c.must(err)
	me.writeKubeconfig(b, string(token))
	c.WaitListed(a, b)
	c.Eventually(soon, func() error { return me.start("undrain", a.Name).Wait() }) // until the role is in force

	c.Notef("slips of the finger")
	c.wantExit(me.start("drain", a.Name, "--context=stranger"), false, "Unauthorized")
	c.wantExit(me.start("drain", "cp-x"), false, "there is no Node cp-x; the control plane has cp-a, cp-b")
	c.wantExit(me.start("drain", "worker"), false, "worker is no control-plane Node")
	c.wantExit(me.start("__complete", "drain", "cp"), true, "cp-a\ncp-b\n")

	c.Notef("a drain, for the configured window")
	clients := c.startClients(c.worker)
	began := time.Now()
	c.wantExit(me.start("drain", "node/"+a.Name, "--wait"), true, "cp-a is draining. Its clients go to cp-b.", "0s of 2s", "cp-a is drained")
	c.must(equal("waited out the window", time.Since(began) > window, true))
	c.Eventually(soon, func() error { return equal("clients on "+b.Name, len(clients.On(b)), len(clients)) })
	c.wantDrained(clients)
	clients.Close()
	c.wantExit(me.start("drain", a.Name), true, "was draining already")

	c.Notef("the last backend")
	c.wantExit(me.start("drain", b.Name), false, "no other apiserver is healthy", "cp-a is draining, by apivip.io/drain")
	c.must(equal("cp-b is drained by", c.drainedBy(b), ""))
	waiting := me.start("drain", a.Name, "--wait", "--window=5s")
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
