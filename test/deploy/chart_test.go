package deploy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	controlPlane = "apivip-control-plane"
	worker       = "apivip-worker"
	cleaner      = "apivip-uninstall"
)

func TestChartLints(t *testing.T) {
	for _, variant := range []string{"daemonset", "systemd", "uninstall"} {
		if _, err := output(helm(t), "lint", "--strict", chart, "--set=admissionPolicy=always,variant="+variant); err != nil {
			t.Error(err)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	for _, value := range []string{"etcdLayout=k0s", "variant=both", "metricsListen=:http", "config.mode=on", "seeds={a:6443}"} {
		key, _, _ := strings.Cut(strings.TrimPrefix(value, "config."), "=")
		_, err := output(helm(t), "template", chart, "--set="+value)
		if _, complaint, _ := strings.Cut(fmt.Sprint(err), "schema"); !strings.Contains(complaint, key) {
			t.Errorf("%s gives %v, and no complaint about %s", value, err, key)
		}
	}
}

func parsedConfig(t *testing.T, objects []runtime.Object) config.Config {
	t.Helper()
	parsed, err := config.Parse("config.yaml", []byte(all[*corev1.ConfigMap](objects)[0].Data["config.yaml"]))
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestConfigMap(t *testing.T) {
	plain := render(t)
	equal(t, "the default settings", parsedConfig(t, plain).Settings, config.Default().Settings)

	changed := render(t, "--set=config.mode=steer,config.loopback.port=7000,config.seeds={192.0.2.11:6443,cp.example.com:6443}")
	parsed := parsedConfig(t, changed)
	equal(t, "the mode", parsed.Settings.Mode, model.Steer)
	equal(t, "the loopback port", parsed.Settings.LoopbackPort, 7000)
	equal(t, "the number of seeds", len(parsed.Seeds), 2)
	equal(t, "the DaemonSets, which a new config must not restart", all[*appsv1.DaemonSet](changed), all[*appsv1.DaemonSet](plain))
}

func TestOneAgentOnEachNode(t *testing.T) {
	objects := render(t)
	for name, operator := range map[string]corev1.NodeSelectorOperator{
		controlPlane: corev1.NodeSelectorOpExists, worker: corev1.NodeSelectorOpDoesNotExist,
	} {
		set := daemonSet(t, objects, name).Spec
		equal(t, "the nodes of "+name,
			set.Template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms,
			[]corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: "node-role.kubernetes.io/control-plane", Operator: operator},
			}}})
		equal(t, "the surge of "+name, set.UpdateStrategy.RollingUpdate.MaxSurge.String(), "0")
	}
}

func TestAgentFlags(t *testing.T) {
	always := []string{"run", "--config=/etc/apivip/config.yaml", "--node-name=$(NODE_NAME)"}
	restore := []string{"--install-restore", "--host-root=/proc/1/root"}
	container := func(objects []runtime.Object, name string) corev1.Container {
		return daemonSet(t, objects, name).Spec.Template.Spec.Containers[0]
	}

	plain := render(t)
	equal(t, "a worker's", container(plain, worker).Args, slices.Concat(always, restore))
	equal(t, "the control plane's", container(plain, controlPlane).Args, slices.Concat(always, []string{"--heartbeat"}, restore))

	changed := container(render(t, "--set=installRestore=false", "--set-literal=metricsListen=[::]:7447"), worker)
	equal(t, "with metrics and no restore", changed.Args, append(always, "--host-root=/proc/1/root", "--metrics-listen=[::]:7447"))
	equal(t, "the ports", changed.Ports, []corev1.ContainerPort{{Name: "metrics", ContainerPort: 7447}})
}

func TestValuesReachEveryPod(t *testing.T) {
	values := "--set=image.repository=example.com/vip,image.tag=v9,image.pullPolicy=Always,image.pullSecrets={login}," +
		"nodeSelector.pool=canary,resources.requests.memory=1Gi"
	sets := all[*appsv1.DaemonSet](slices.Concat(render(t, values), render(t, values, "--set=variant=uninstall")))
	equal(t, "the number of DaemonSets", len(sets), 3)
	for _, set := range sets {
		pod := set.Spec.Template.Spec
		equal(t, set.Name, pod.NodeSelector, map[string]string{"kubernetes.io/os": "linux", "pool": "canary"})
		equal(t, set.Name, pod.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "login"}})
		equal(t, set.Name, pod.Tolerations, []corev1.Toleration{{Operator: corev1.TolerationOpExists}})
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			equal(t, set.Name, container.Image, "example.com/vip:v9")
			equal(t, set.Name, container.ImagePullPolicy, corev1.PullAlways)
			equal(t, set.Name, container.Resources.Requests.Memory().String(), "1Gi")
		}
	}
}

// etcdFiles returns what a pod takes from the host beyond its own two directories.
func etcdFiles(t *testing.T, set *appsv1.DaemonSet) (paths []string) {
	t.Helper()
	pod := set.Spec.Template.Spec
	for _, volume := range pod.Volumes {
		if volume.HostPath == nil || volume.Name == "state" || volume.Name == "bpffs" {
			continue
		}
		paths = append(paths, volume.HostPath.Path)
		equal(t, "the type of "+volume.Name, *volume.HostPath.Type, corev1.HostPathFile)
		if !slices.ContainsFunc(pod.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool {
			return m.Name == volume.Name && m.MountPath == volume.HostPath.Path && m.ReadOnly
		}) {
			t.Errorf("%s is not mounted read-only at its own path", volume.HostPath.Path)
		}
	}
	return paths
}

// That they are the right files is for TestDaemonSet to show.
func TestEtcdLayouts(t *testing.T) {
	for layout, count := range map[string]int{"kubeadm": 3, "k3s": 3, "rke2": 3, "none": 0} {
		objects := render(t, "--set=etcdLayout="+layout)
		equal(t, "a worker's files with "+layout, etcdFiles(t, daemonSet(t, objects, worker)), nil)
		equal(t, "the number of files with "+layout, len(etcdFiles(t, daemonSet(t, objects, controlPlane))), count)
	}
}

func TestPolicyFollowsTheCluster(t *testing.T) {
	const served = "--api-versions=admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
	policies := func(flags ...string) int {
		return len(all[*admissionv1.ValidatingAdmissionPolicy](render(t, flags...)))
	}
	equal(t, "without the API", policies(), 0)
	equal(t, "with the API", policies(served), 1)
	equal(t, "always", policies("--set=admissionPolicy=always"), 1)
	equal(t, "never", policies("--set=admissionPolicy=never", served), 0)
}

func TestNamespaceIsLeftToHelmWhereItHoldsTheRelease(t *testing.T) {
	equal(t, "the number of Namespaces", len(all[*corev1.Namespace](render(t, "--namespace=apivip-system"))), 0)
}

func TestSystemdVariantCanLeaveKubeletsOut(t *testing.T) {
	objects := render(t, "--set=variant=systemd,systemd.workerGroup=apivip:workers")
	equal(t, "the number of DaemonSets", len(all[*appsv1.DaemonSet](objects)), 0)
	var groups []string
	for _, subject := range all[*rbacv1.ClusterRoleBinding](objects)[0].Subjects {
		groups = append(groups, subject.Name)
	}
	equal(t, "the readers", groups, []string{"apivip:control-plane", "apivip:workers"})
}

func TestCleaner(t *testing.T) {
	objects := render(t, "--set=variant=uninstall,admissionPolicy=always")
	equal(t, "the number of objects", len(objects), 1)
	pod := daemonSet(t, objects, cleaner).Spec.Template.Spec
	equal(t, "whether it has a token", *pod.AutomountServiceAccountToken, false)
	equal(t, "its flags", pod.InitContainers[0].Args, []string{"uninstall", "--host-root=/proc/1/root"})

	forced := daemonSet(t, render(t, "--set=variant=uninstall,uninstall.force=true"), cleaner).Spec.Template.Spec
	equal(t, "its flags with force", forced.InitContainers[0].Args, []string{"uninstall", "--host-root=/proc/1/root", "--force"})
}
