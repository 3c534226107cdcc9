package deploy_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

// The last arguments of `apivip uninstall`.
const (
	checked = "--dry-run"
	cleaned = "--host-root=/proc/1/root"
	forced  = "--force"
)

const agentPods = "app.kubernetes.io/component=worker"

// dedicated keeps the Job off a node, but not the pod that cleans it.
var dedicated = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}, {Key: "gpu", Effect: corev1.TaintEffectNoExecute}}

// The worker has a real agent, which alone serves the Service address there, and a real `apivip uninstall`.
func TestHelmUninstall(t *testing.T) {
	k := newCluster(t).startKubelets()
	k.addNode("worker", corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule})
	for _, name := range []string{"a", "b", "dead", "dying"} {
		k.addNode(name, dedicated...)
	}
	k.install()
	before := k.awaitAgents(5)
	k.lose("dead")
	agent := k.worker.StartAgent(lab.AgentOptions{Kubeconfig: k.Kubeconfig(k.server.Backend())})
	agent.WaitReady()
	var hangs string // the node whose agent does not stop
	k.stopAgent = func(node string) bool {
		if node == "worker" && agent.Running() {
			agent.Stop()
		}
		return node != hangs
	}
	elsewhere := func(f func(node, how string) error) {
		k.uninstall = func(node string, args []string) error {
			if node != "worker" {
				return f(node, args[len(args)-1])
			}
			// The lab supplies the machine's own root.
			_, err := k.worker.Apivip(slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == cleaned })...)
			return err
		}
	}

	t.Log("a refusal removes nothing, and neither does a Ready node that is silent")
	k.silent["dying"], k.nodeTimeout = true, 15*time.Second
	elsewhere(func(string, string) error { return errors.New("apivip: kubelet needs the VIP; revert it") })
	k.wantUninstall(false, "on a, b: kubelet needs the VIP; revert it", "on dying: Ready, but no answer in 15s", "nothing was removed")
	equal(t, "what ran", k.ran, map[string][]string{"worker": {checked}, "a": {checked}, "b": {checked}})
	equal(t, "the agents' pods", k.awaitAgents(5), before)
	k.check(agent.Ready())
	k.wantOnlyTheReason("on a, b: kubelet needs the VIP; revert it")
	equal(t, "the release", decode[struct{ Info struct{ Status string } }](t, k.helm("status", "apivip", "--output=json")).Info.Status, "uninstalling")
	if _, err := k.worker.Try("env", k.helmLine("upgrade", "apivip", chart)...); !strings.Contains(fmt.Sprint(err), "no deployed releases") {
		t.Errorf("the hook's advice takes an upgrade to be refused, but it gave %v", err)
	}
	if slices.ContainsFunc(k.jobPod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == "" || t.Key == corev1.TaintNodeUnreachable) && t.Effect != corev1.TaintEffectNoExecute
	}) {
		t.Errorf("the Job could be scheduled onto a dead node: it tolerates %v", k.jobPod.Spec.Tolerations)
	}

	t.Log("no node is cleaned while an agent on a Ready node has not stopped")
	k.silent["dying"], hangs = false, "b"
	elsewhere(func(string, string) error { return nil })
	k.wantUninstall(false, "on b: Ready, but its agent has not stopped in 15s", "the removal is not complete")
	equal(t, "what ran", k.ran, map[string][]string{"worker": {checked}, "a": {checked}, "b": {checked}, "dying": {checked}})

	t.Log("a node that dies on the way is skipped, and one that cannot be cleaned fails the attempt")
	hangs = ""
	elsewhere(func(node, how string) error {
		switch {
		case node == "dying":
			k.lose(node)
		case node == "a" && how == cleaned:
			return errors.New("read-only file system")
		}
		return nil
	})
	k.wantUninstall(false, "on a: read-only file system", "removed from 2 nodes", "the removal is not complete")
	both := []string{checked, cleaned}
	equal(t, "what ran", k.ran, map[string][]string{"worker": both, "a": both, "b": both, "dying": {checked}})
	if _, err := os.Stat(k.worker.BPFFS); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the worker's pins are still there: %v", err)
	}

	t.Log("a rollback brings the agents back, and allows an upgrade")
	k.helm("rollback", "apivip", "1")
	k.awaitAgents(5)
	k.helm("upgrade", "apivip", chart, "--reuse-values", "--set=uninstall.force=true")

	t.Log("the next attempt does without the Service address, and leaves nothing")
	elsewhere(func(string, string) error { return nil })
	k.wantUninstall(true, "removed from 3 nodes", "Skipped 2 nodes, not Ready: dead, dying.")
	equal(t, "what ran", k.ran, map[string][]string{"worker": {forced}, "a": {forced}, "b": {forced}})
	k.awaitNone("--selector=app.kubernetes.io/name=apivip")
}

// This Helm prints no hook's log, as Flux does not, and leaves the hooks that came before a failed one.
func TestRefusedUninstallUnderHelm3(t *testing.T) {
	k := newCluster(t).startKubelets()
	k.helmPath = k.program(programs.OldHelm())
	k.addNode("worker")
	k.install()
	k.awaitAgents(1)
	equal(t, "whether `helm template` has the policies", strings.Contains(k.helm("template", "apivip", chart), "apivip-guard-nodes"), true)

	k.uninstall = func(string, []string) error { return errors.New("apivip: kubelet needs the VIP; revert it") }
	k.wantUninstall(false, "apivip-removal failed")
	k.wantOnlyTheReason("on worker: kubelet needs the VIP; revert it")

	k.uninstall = func(string, []string) error { return nil }
	k.wantUninstall(true)
	equal(t, "what ran", k.ran, map[string][]string{"worker": {checked, cleaned}})
	k.awaitNone("--selector=app.kubernetes.io/name=apivip")
}

// wantOnlyTheReason checks what a refused uninstall leaves: the Job with its log, and no right or pod besides.
func (k *kubelets) wantOnlyTheReason(reason string) {
	k.t.Helper()
	admin := k.Kubeconfig(k.server.Backend())
	log, err := k.worker.Kubectl(admin, "logs", "--namespace="+lab.Namespace, "job/apivip-removal")
	if err != nil || !strings.Contains(log, reason) {
		k.t.Errorf("the Job's log lacks the reason: %v\n%s", err, log)
	}
	left, err := k.worker.Kubectl(admin, "get", "podtemplates,roles,rolebindings,clusterrolebindings", "--all-namespaces",
		"--output=name", "--field-selector=metadata.name=apivip-removal")
	k.check(err)
	equal(k.t, "what is left of the hook's rights", left, "")
	k.awaitNone("--selector=apivip.io/removal")
}

// There are more nodes than the hook works on at once.
func TestHelmUninstallOfManyNodes(t *testing.T) {
	const count = 300
	k := newCluster(t).startKubelets()
	want := map[string][]string{}
	for i := range count {
		name := fmt.Sprint("node-", i)
		k.addNode(name)
		want[name] = []string{checked, cleaned}
	}
	k.addNode("unselected")
	k.kubectl("label", "node", "unselected", "pool-")
	k.install("--set=nodeSelector.pool=main,image.pullSecrets={login}")
	k.awaitAgents(count)
	stopped := map[string]bool{}
	k.stopAgent = func(node string) bool {
		stopped[node] = true
		return true
	}
	k.uninstall = func(node string, args []string) error {
		if stopped[node] == slices.Contains(args, checked) {
			return fmt.Errorf("%v ran while stopped was %v", args, stopped[node])
		}
		return nil
	}

	k.wantUninstall(true, "removed from 300 nodes")
	equal(t, "what ran", k.ran, want)
	equal(t, "the Job's pull secrets", k.jobPod.Spec.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "login"}})
}

// kubectl knows nothing of hooks, and would start the Job along with the agents.
func TestRenderedChartRemovesNothing(t *testing.T) {
	equal(t, "the Jobs of helm template", len(all[*batchv1.Job](render(t))), 0)

	k := newCluster(t).startKubelets()
	k.addNode("worker")
	k.kubectl("apply", "-f", k.WriteFile("rendered.yaml", []byte(k.helm("template", "apivip", chart, "--dry-run=server", k.seed()))))
	k.until(func() error {
		if k.job == nil || k.job.Running() {
			return errors.New("the Job has not ended")
		}
		return nil
	})
	if log := k.job.Log(); !strings.Contains(log, "belongs to no Helm release") {
		t.Errorf("the Job printed:\n%s", log)
	}
	k.awaitAgents(1)
}

func (k *kubelets) seed() string { return fmt.Sprintf("--set=config.seeds={%s}", k.server.Backend()) }

func (k *kubelets) install(flags ...string) {
	k.t.Helper()
	k.helm(append([]string{"install", "apivip", chart, k.seed()}, flags...)...)
}

// awaitAgents waits until so many agents' pods have a node, and returns them.
func (k *kubelets) awaitAgents(count int) (pods []types.UID) {
	k.t.Helper()
	k.until(func() error {
		pods = nil
		for _, pod := range k.pods(agentPods) {
			if pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil {
				pods = append(pods, pod.UID)
			}
		}
		if len(pods) != count {
			return fmt.Errorf("there are %d agents, not %d", len(pods), count)
		}
		return nil
	})
	return pods
}

// wantUninstall runs a plain `helm uninstall`, which must print these phrases.
func (k *kubelets) wantUninstall(succeeds bool, phrases ...string) {
	k.t.Helper()
	k.ran = map[string][]string{}
	began, helm := time.Now(), k.worker.Start("env", k.helmLine("uninstall", "apivip")...)
	k.until(func() error {
		if helm.Running() {
			return errors.New("helm is still running")
		}
		return nil
	})
	k.t.Logf("after %v, helm has printed:\n%s", time.Since(began).Round(time.Second), helm.Log())
	if err := helm.Wait(); (err == nil) != succeeds {
		k.t.Fatalf("helm ended with the error %v", err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(helm.Log(), phrase) {
			k.t.Errorf("it has not printed %q", phrase)
		}
	}
}

// awaitNone waits until a selector finds no object of any kind that the chart makes.
func (k *kubelets) awaitNone(selector string) {
	k.t.Helper()
	const kinds = "namespaces,pods,podtemplates,jobs,daemonsets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
	k.until(func() error {
		left, err := k.worker.Kubectl(k.Kubeconfig(k.server.Backend()), "get", kinds, "--all-namespaces", "--output=name", selector)
		if err == nil && left != "" {
			return fmt.Errorf("these are left:\n%s", left)
		}
		return err
	})
}
