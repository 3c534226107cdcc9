package checks

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab/programs"
)

// What the manifest names, and what it puts on a node.
const (
	namespace   = "apivip-system"
	daemonSet   = "apivip-worker"
	ourPods     = "app.kubernetes.io/name=apivip"
	hostBinary  = "/opt/apivip/apivip"
	restoreUnit = "apivip-restore.service"
	pins        = "/sys/fs/bpf/apivip"
)

func (r *suite) manifest(name string) string { return "--filename=" + r.inDeploy(name) }

func (r *suite) inDeploy(name string) string {
	r.t.Helper()
	checkout, err := programs.Checkout()
	r.must(err)
	return filepath.Join(checkout, "deploy", name)
}

// seeded returns a config with only the first server as a seed, so the agent must find the others and remember them.
// etcd failover is off, because the checks expect a removed member's clients to be evicted.
func (r *suite) seeded(extra string) string {
	return fmt.Sprintf("apiVersion: apivip.io/v1alpha1\nkind: Config\nseeds: [%q]\netcd: {failover: false}\n%s\n", r.first.Address, extra)
}

// config reads the ConfigMap.
func (r *suite) config() string {
	r.t.Helper()
	object, err := r.API().CoreV1().ConfigMaps(namespace).Get(r.t.Context(), "apivip", metav1.GetOptions{})
	r.must(err)
	return object.Data["config.yaml"] + "\n"
}

// configure writes it.
func (r *suite) configure(config string) {
	r.t.Helper()
	patch := fmt.Appendf(nil, `{"data": {"config.yaml": %q}}`, config)
	_, err := r.API().CoreV1().ConfigMaps(namespace).Patch(r.t.Context(), "apivip", types.MergePatchType, patch, metav1.PatchOptions{})
	r.must(err)
}

func (r *suite) pods(label, field string) ([]corev1.Pod, error) {
	pods, err := r.API().CoreV1().Pods(metav1.NamespaceAll).List(r.t.Context(), metav1.ListOptions{LabelSelector: label, FieldSelector: field})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

// readyPod returns the worker's pod with a label, if it has just one and that is ready.
func (r *suite) readyPod(label string) (corev1.Pod, error) {
	pods, err := r.pods(label, "spec.nodeName="+r.nodeName())
	if err != nil {
		return corev1.Pod{}, err
	}
	if len(pods) != 1 {
		return corev1.Pod{}, fmt.Errorf("the worker has %d pods with %s", len(pods), label)
	}
	pod := pods[0]
	if !isReady(pod) {
		return pod, fmt.Errorf("%s is not ready: %+v", pod.Name, pod.Status)
	}
	return pod, nil
}

func containerOf(pod corev1.Pod) string {
	return strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
}

// execIn starts a command line that runs in a container.
func execIn(container string) string {
	return "ctr --namespace=k8s.io task exec --exec-id=check-$$ " + container + " "
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (r *suite) awaitPod(what, label string) (pod corev1.Pod) {
	r.t.Helper()
	r.await(what, func() (err error) {
		pod, err = r.readyPod(label)
		return err
	})
	return pod
}

// fromAgent is a script that prints one of the agent's pages. Under emulation busybox is the cheapest way.
func fromAgent(path string) string {
	return fmt.Sprintf("{ wget -qO- http://%[1]s%[2]s || curl -fsS http://%[1]s%[2]s; }", status.DefaultListen, path)
}

func (r *suite) awaitStatus(what string, check func(status.Report) error) {
	r.t.Helper()
	r.await(what, func() error {
		output, err := r.Run(fromAgent("/status"))
		if err != nil {
			return err
		}
		var report status.Report
		if err := json.Unmarshal([]byte(output), &report); err != nil {
			return err
		}
		return check(report)
	})
}

// awaitInUse waits until these servers are active, and the Service address leads
// to them alone, for pods too.
func (r *suite) awaitInUse(servers ...Server) {
	r.t.Helper()
	want := addresses(servers)
	r.awaitStatus(fmt.Sprint("the VIPs to lead to ", want), func(report status.Report) error {
		for _, address := range want {
			if !slices.ContainsFunc(report.Backends, func(b status.Backend) bool { return b.Address == address && b.State == model.Active }) {
				return fmt.Errorf("%s is not active among %+v", address, report.Backends)
			}
		}
		i := slices.IndexFunc(report.VIPs, func(vip status.VIP) bool { return vip.Kind == model.ServiceVIP })
		if i < 0 || !sameSet(report.VIPs[i].Backends, want) || !sameSet(report.VIPs[i].PodBackends, want) {
			return fmt.Errorf("the VIPs are %+v", report.VIPs)
		}
		return nil
	})
}

func sameSet[T comparable](a, b []T) bool {
	return len(a) == len(b) && !slices.ContainsFunc(b, func(item T) bool { return !slices.Contains(a, item) })
}
