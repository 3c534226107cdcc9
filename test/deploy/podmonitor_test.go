package deploy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// forOperator renders the chart's one object for the Prometheus operator.
func forOperator[Spec any](t *testing.T, values string) (metav1.ObjectMeta, Spec) {
	t.Helper()
	text, err := output(helm(t), "template", "apivip", chart, "--show-only=templates/monitoring.yaml", "--set="+values)
	if err != nil {
		t.Fatal(err)
	}
	object := decode[struct {
		Metadata metav1.ObjectMeta
		Spec     Spec
	}](t, text)
	return object.Metadata, object.Spec
}

// scraped follows the PodMonitor to the pods of a DaemonSet. It returns the job,
// the port that Prometheus would dial, and the flags that should open it.
func scraped(t *testing.T, name string) (job string, port uint16, flags []string) {
	t.Helper()
	meta, monitor := forOperator[struct {
		JobLabel            string
		Selector            metav1.LabelSelector
		PodMetricsEndpoints []struct{ Port string }
	}](t, "podMonitor.enabled=true")
	set := daemonSet(t, render(t, "--set=podMonitor.enabled=true", "--show-only=templates/agents.yaml"), name)
	pod, container := set.Spec.Template, set.Spec.Template.Spec.Containers[0]

	selector, err := metav1.LabelSelectorAsSelector(&monitor.Selector)
	i := slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == monitor.PodMetricsEndpoints[0].Port })
	if err != nil || meta.Namespace != set.Namespace || !selector.Matches(labels.Set(pod.Labels)) || i < 0 {
		t.Fatalf("the PodMonitor %+v finds no port of %s: %v", monitor, name, err)
	}
	flags = slices.DeleteFunc(container.Args, func(arg string) bool { return !strings.HasPrefix(arg, "--metrics-listen") })
	return pod.Labels[monitor.JobLabel], uint16(container.Ports[i].ContainerPort), flags
}

// That it is off by default, render shows: it fails on a kind that Kubernetes does not have.
func TestPodMonitor(t *testing.T) {
	meta, monitor := forOperator[struct{ PodMetricsEndpoints []struct{ Interval string } }](t,
		"podMonitor.enabled=true,podMonitor.labels.release=ours,podMonitor.interval=15s")
	equal(t, "its labels", meta.Labels, map[string]string{"app.kubernetes.io/name": "apivip", "release": "ours"})
	equal(t, "its interval", monitor.PodMetricsEndpoints[0].Interval, "15s")

	for _, set := range all[*appsv1.DaemonSet](render(t, "--set=podMonitor.enabled=true,metricsListen=:9000", "--show-only=templates/agents.yaml")) {
		equal(t, "the port of "+set.Name, set.Spec.Template.Spec.Containers[0].Ports[0].ContainerPort, 9000)
	}
	for _, address := range []string{"127.0.0.1:7447", "[::1]:7447", "localhost:7447"} {
		_, err := output(helm(t), "template", chart, "--set=podMonitor.enabled=true", "--set-literal=metricsListen="+address)
		if !strings.Contains(fmt.Sprint(err), "on loopback") {
			t.Errorf("%s gives %v", address, err)
		}
	}
}

// `helm upgrade --reuse-values` takes the defaults of the release before.
func TestValuesFromBeforeMonitoring(t *testing.T) {
	equal(t, "the objects", render(t, "--set=podMonitor=null,prometheusRule=null"), render(t))
}

func TestPrometheusRule(t *testing.T) {
	meta, spec := forOperator[ruleGroups](t, "prometheusRule.enabled=true,prometheusRule.labels.release=ours")
	equal(t, "its label", meta.Labels["release"], "ours")
	equal(t, "its rules", spec.Groups[0].Rules, alerts(t))
}
