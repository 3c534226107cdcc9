package deploy_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/cluster/record"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

const soon = 30 * time.Second

// cluster is one apiserver that has never heard of apivip, and a worker.
type cluster struct {
	*lab.Lab
	*lab.ControlPlane
	t      *testing.T
	server *lab.Server
	worker *lab.Machine

	helmPath string
}

func newCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{Lab: lab.New(t), t: t, helmPath: helm(t)}
	c.ControlPlane = c.StartControlPlane(lab.ControlPlaneOptions{
		Servers: 1, APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"},
	})
	c.server, c.worker = c.Servers[0], c.NewMachine("worker")
	c.RegisterNode(c.worker, nil)

	// The lab has made the namespaces, and no controller is there to finish them off.
	namespaces := c.Admin().CoreV1().Namespaces()
	for _, name := range []string{lab.Namespace, record.Namespace} {
		c.check(namespaces.Delete(t.Context(), name, metav1.DeleteOptions{}))
		namespace, err := namespaces.Get(t.Context(), name, metav1.GetOptions{})
		c.check(err)
		namespace.Spec.Finalizers = nil
		_, err = namespaces.Finalize(t.Context(), namespace, metav1.UpdateOptions{})
		c.check(err)
	}
	return c
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) kubectl(args ...string) {
	c.t.Helper()
	_, err := c.worker.Kubectl(c.Kubeconfig(c.server.Backend()), append(args, "--warnings-as-errors")...)
	c.check(err)
}

func (c *cluster) helm(args ...string) string {
	c.t.Helper()
	return c.worker.Run("env", c.helmLine(args...)...)
}

// applyChart installs what plain `helm template` prints.
func (c *cluster) applyChart(flags ...string) {
	c.t.Helper()
	c.kubectl("apply", "-f", c.WriteFile("rendered.yaml", []byte(c.helm(append([]string{"template", "apivip", chart}, flags...)...))))
}

// helmLine returns the arguments of env.
func (c *cluster) helmLine(args ...string) []string {
	return append([]string{
		"HOME=" + c.t.TempDir(), c.helmPath, "--kubeconfig=" + c.Kubeconfig(c.server.Backend()), "--namespace=kube-system",
	}, args...)
}

// podKubeconfig makes a DaemonSet's pod on a node, and returns a kubeconfig with
// the token that kubelet would give it.
func (c *cluster) podKubeconfig(set, node string) string {
	c.t.Helper()
	ctx, admin := c.t.Context(), c.Admin()
	owner, err := admin.AppsV1().DaemonSets(lab.Namespace).Get(ctx, set, metav1.GetOptions{})
	c.check(err)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: set + "-"}, Spec: owner.Spec.Template.Spec}
	pod.Spec.NodeName = node
	pod, err = admin.CoreV1().Pods(lab.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	c.check(err)
	return c.tokenKubeconfig(pod.Spec.ServiceAccountName, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name})
}

func (c *cluster) tokenKubeconfig(account string, bound *authenticationv1.BoundObjectReference) string {
	c.t.Helper()
	return c.tokenKubeconfigIn(lab.Namespace, account, bound)
}

func (c *cluster) tokenKubeconfigIn(namespace, account string, bound *authenticationv1.BoundObjectReference) string {
	c.t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: bound}}
	issued, err := c.Admin().CoreV1().ServiceAccounts(namespace).CreateToken(c.t.Context(), account, request, metav1.CreateOptions{})
	c.check(err)
	path := c.Kubeconfig(c.server.Backend())
	file, err := clientcmd.LoadFromFile(path)
	c.check(err)
	file.AuthInfos[file.Contexts[file.CurrentContext].AuthInfo] = &api.AuthInfo{Token: issued.Status.Token}
	c.check(clientcmd.WriteToFile(*file, path))
	return path
}

// as returns a kubeconfig with a client certificate.
func (c *cluster) as(user, group string) string {
	c.t.Helper()
	return c.KubeconfigWith(lab.KubeconfigOptions{User: user, Groups: []string{group}})
}

func (c *cluster) client(kubeconfig string) kubernetes.Interface {
	c.t.Helper()
	settings, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	c.check(err)
	settings.Dial, settings.QPS, settings.WarningHandler = c.worker.DialContext, -1, rest.NoWarnings{}
	settings.Wrap(func(next http.RoundTripper) http.RoundTripper { return closing{next} })
	client, err := kubernetes.NewForConfig(settings)
	c.check(err)
	return client
}

// closing keeps no connection, which the worker's agent would rightly list as unprotected.
type closing struct{ next http.RoundTripper }

func (c closing) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Close = true
	return c.next.RoundTrip(request)
}

// startReporter starts the agent beside the apiserver, and waits for its first
// good heartbeat, by which time it has asked etcd.
func (c *cluster) startReporter(options lab.AgentOptions) *lab.Agent {
	c.t.Helper()
	leases := c.Admin().CoordinationV1().Leases(lab.Namespace)
	c.check(leases.DeleteCollection(c.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	options.Flags = []string{"--heartbeat"}
	agent := c.server.StartAgent(options)
	c.Eventually(soon, func() error {
		lease, err := leases.Get(c.t.Context(), c.server.Name, metav1.GetOptions{})
		if err == nil && (lease.Annotations["apivip.io/state"] != string(model.Ready) || len(lease.OwnerReferences) != 1) {
			return fmt.Errorf("the heartbeat says %v and is owned by %v", lease.Annotations, lease.OwnerReferences)
		}
		return err
	})
	return agent
}

// waitContent waits until the agents have heard every source and lack nothing.
func (c *cluster) waitContent(agents ...*lab.Agent) {
	c.t.Helper()
	content := func() error {
		for _, agent := range agents {
			if warnings := agent.Status().Warnings; len(warnings) > 0 {
				return fmt.Errorf("%s warns: %v", agent, warnings)
			}
			heard := agent.Backend(c.server.Backend()).Sources
			for _, source := range []model.Source{model.SourceEndpoints, model.SourceNode, model.SourceIdentity, model.SourceHeartbeat} {
				if !slices.Contains(heard, source) {
					return fmt.Errorf("%s has the sources %v, and not %s", agent, heard, source)
				}
			}
			if err := agent.Ready(); err != nil {
				return err
			}
		}
		return nil
	}
	c.Eventually(soon, content)
	// A watch is refused only after its list has been answered.
	c.Consistently(500*time.Millisecond, content)
}
