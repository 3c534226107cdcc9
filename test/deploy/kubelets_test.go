package deploy_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

// kubelets is a stand-in for every node's kubelet, beside the real scheduler and
// controllers. It runs the hook's Job for real, on the worker and with its pod's
// token. What `apivip uninstall` does on a node is up to the test.
type kubelets struct {
	*cluster
	api kubernetes.Interface

	silent      map[string]bool // nodes whose kubelet does nothing
	uninstall   func(node string, args []string) error
	stopAgent   func(node string) (stopped bool)
	ran         map[string][]string // the last argument of each `apivip uninstall`, by node
	nodeTimeout time.Duration       // the Job's

	job    *lab.Process
	jobPod corev1.Pod
	jobLog atomic.Value
}

func (c *cluster) startKubelets() *kubelets {
	c.t.Helper()
	k := &kubelets{
		cluster: c, api: c.client(c.Kubeconfig(c.server.Backend())),
		silent: map[string]bool{}, ran: map[string][]string{},
		stopAgent: func(string) bool { return true }, nodeTimeout: time.Minute,
	}
	flags := []string{"--kubeconfig=" + c.Kubeconfig(c.server.Backend()), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500"}
	c.server.Start(k.program(programs.Kubernetes("kube-scheduler")), flags...)
	c.server.Start(k.program(programs.Kubernetes("kube-controller-manager")),
		append(flags, "--controllers=daemonset,job,garbagecollector,namespace,serviceaccount")...)

	logs := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, k.jobLog.Load()) }))
	logs.Listener.Close()
	var err error
	c.worker.Do(func() { logs.Listener, err = net.Listen("tcp", c.worker.AddrPort(lab.IPv4, 10250).String()) })
	c.check(err)
	logs.StartTLS()
	c.t.Cleanup(logs.Close)
	return k
}

func (k *kubelets) program(path string, err error) string {
	k.t.Helper()
	k.check(err)
	return path
}

// addNode makes or replaces a Linux Node that is Ready.
func (k *kubelets) addNode(name string, taints ...corev1.Taint) {
	k.t.Helper()
	nodes := k.api.CoreV1().Nodes()
	k.checkUnlessGone(nodes.Delete(k.t.Context(), name, metav1.DeleteOptions{}))
	node, err := nodes.Create(k.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: "linux", "pool": "main"}},
		Status: decode[corev1.NodeStatus](k.t, fmt.Sprintf(`
            conditions: [{type: Ready, status: "True"}]
            addresses: [{type: InternalIP, address: %s}]
            capacity: {cpu: "1", memory: 1Gi, pods: "110"}`, k.worker.Addr(lab.IPv4))),
	}, metav1.CreateOptions{})
	k.check(err)
	node.Spec.Taints = taints // in place of the one that every new Node gets
	_, err = nodes.Update(k.t.Context(), node, metav1.UpdateOptions{})
	k.check(err)
}

// lose silences a node, and marks it as the node lifecycle controller would.
func (k *kubelets) lose(name string) {
	k.t.Helper()
	k.silent[name] = true
	nodes := k.api.CoreV1().Nodes()
	_, err := nodes.PatchStatus(k.t.Context(), name, []byte(`{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`))
	k.check(err)
	_, err = nodes.Patch(k.t.Context(), name, types.MergePatchType, []byte(`{"spec": {"taints": [
		{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"},
		{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}}`), metav1.PatchOptions{})
	k.check(err)
}

// until lets the kubelets work until check returns nil.
func (k *kubelets) until(check func() error) {
	k.t.Helper()
	k.Eventually(3*time.Minute, func() error {
		for _, pod := range k.pods("") {
			if pod.Spec.NodeName != "" && !k.silent[pod.Spec.NodeName] {
				k.sync(&pod)
			}
		}
		time.Sleep(200 * time.Millisecond) // a list of every pod is costly
		return check()
	})
}

func (k *kubelets) pods(selector string) []corev1.Pod {
	k.t.Helper()
	pods, err := k.api.CoreV1().Pods(lab.Namespace).List(k.t.Context(), metav1.ListOptions{LabelSelector: selector})
	k.check(err)
	return pods.Items
}

func (k *kubelets) sync(pod *corev1.Pod) {
	k.t.Helper()
	node, args := pod.Spec.NodeName, pod.Spec.Containers[0].Args
	switch {
	case pod.DeletionTimestamp != nil:
		if args[0] != "run" || k.stopAgent(node) {
			k.checkUnlessGone(k.api.CoreV1().Pods(pod.Namespace).Delete(k.t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
		}
	case pod.Status.Phase != corev1.PodPending:
	case args[0] == "uninstall":
		k.ran[node] = append(k.ran[node], args[len(args)-1])
		if err := k.uninstall(node, args); !k.silent[node] {
			k.finish(pod, err)
		}
	case args[0] == "helm-hook" && pod.UID != k.jobPod.UID:
		k.startJob(pod)
	case args[0] == "helm-hook" && !k.job.Running():
		k.jobLog.Store(k.job.Log())
		k.finish(pod, k.job.Wait())
	}
}

// startJob gives it a pod's files, under a /var of its own, and a pod's environment.
func (k *kubelets) startJob(pod *corev1.Pod) {
	k.t.Helper()
	issued, err := k.api.CoreV1().ServiceAccounts(pod.Namespace).
		CreateToken(k.t.Context(), pod.Spec.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	k.check(err)
	const files = "/var/run/secrets/kubernetes.io/serviceaccount"
	script := fmt.Sprintf(`mount -t tmpfs tmpfs /var; install -D %s %s/ca.crt; printf %%s "$TOKEN" >%[2]s/token; exec "$@"`, k.CAFile, files)
	cmd := k.worker.Command("unshare", slices.Concat(
		[]string{"--mount", "--propagation=private", "sh", "-ec", script, "sh", k.program(programs.Apivip())},
		pod.Spec.Containers[0].Args, []string{"--patience=" + k.nodeTimeout.String()})...)
	cmd.Env = append(cmd.Env, "TOKEN="+issued.Status.Token,
		"KUBERNETES_SERVICE_HOST="+k.Service().Addr().String(), fmt.Sprint("KUBERNETES_SERVICE_PORT=", k.Service().Port()))
	k.job, k.jobPod = k.worker.StartCommand(cmd), *pod
}

func (k *kubelets) finish(pod *corev1.Pod, failure error) {
	k.t.Helper()
	ended := &corev1.ContainerStateTerminated{}
	pod.ResourceVersion, pod.Status.Phase = "", corev1.PodSucceeded
	if failure != nil {
		pod.Status.Phase, ended.ExitCode, ended.Message = corev1.PodFailed, 1, strings.TrimPrefix(failure.Error(), "exit status 1: ")
	}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: corev1.ContainerState{Terminated: ended}}}
	_, err := k.api.CoreV1().Pods(pod.Namespace).UpdateStatus(k.t.Context(), pod, metav1.UpdateOptions{})
	k.checkUnlessGone(err)
}

func (k *kubelets) checkUnlessGone(err error) {
	k.t.Helper()
	if !apierrors.IsNotFound(err) {
		k.check(err)
	}
}
