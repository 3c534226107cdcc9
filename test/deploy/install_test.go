package deploy_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/test/lab"
)

func TestDaemonSet(t *testing.T) {
	c := newCluster(t)
	c.kubectl("apply", "-f", root+"/deploy/apivip.yaml")
	c.RegisterNode(c.NewMachine("other"), nil)
	own, other := c.podKubeconfig(controlPlane, c.server.Name), c.podKubeconfig(controlPlane, "other")
	reader := c.podKubeconfig(worker, c.worker.Name)
	c.waitEnforced(own)

	shipped, err := c.Admin().CoreV1().ConfigMaps(lab.Namespace).Get(t.Context(), "apivip", metav1.GetOptions{})
	c.check(err)
	config := shipped.Data["config.yaml"]
	agent := c.worker.StartAgent(lab.AgentOptions{Kubeconfig: reader, Config: config})
	for _, layout := range []string{"kubeadm", "k3s", "rke2"} {
		files := etcdFiles(t, daemonSet(t, render(t, "--set=etcdLayout="+layout), controlPlane))
		reporter := c.startReporter(lab.AgentOptions{Kubeconfig: own, Config: config, Wrapper: c.withEtcdFiles(files)})
		c.waitContent(reporter, agent)
		reporter.Stop()
	}

	c.checkReads(own)
	c.checkReads(reader)
	c.checkCannotWrite(reader, byRBAC)
	c.wantRefused("a worker writes its own heartbeat", c.applyLease(reader, c.worker.Name), byRBAC)
	c.checkWrites(other, "other")
	c.checkCannotWrite(other, byPolicy)
	c.checkCannotWrite(c.tokenKubeconfig(controlPlane, nil), byPolicy)

	c.kubectl("delete", "--wait=false", "-f", root+"/deploy/apivip.yaml")
	c.kubectl("apply", "-f", root+"/deploy/uninstall.yaml")
}

// withEtcdFiles gives an agent the lab's etcd files at these paths, as a pod's
// mounts would. The directories that it covers are covered for the agent alone.
func (c *cluster) withEtcdFiles(paths []string) []string {
	script := []string{"mount -t tmpfs tmpfs /etc", "mount -t tmpfs tmpfs /var/lib"}
	for _, path := range paths {
		source := "healthcheck-client" + filepath.Ext(path)
		if strings.HasSuffix(path, "ca.crt") {
			source = "ca.crt"
		}
		if !strings.HasPrefix(path, "/etc/") && !strings.HasPrefix(path, "/var/lib/") {
			c.t.Fatalf("%s would be written to the real machine", path)
		}
		script = append(script, fmt.Sprintf("install -D %s %s", filepath.Join(c.EtcdPKI, source), path))
	}
	return []string{"unshare", "--mount", "--propagation=private", "sh", "-ec", strings.Join(append(script, `exec "$@"`), "\n"), "sh"}
}

func TestSystemdRoles(t *testing.T) {
	c := newCluster(t)
	c.kubectl("apply", "-f", root+"/deploy/systemd/rbac.yaml")
	as := func(user, group string) string {
		return c.KubeconfigWith(lab.KubeconfigOptions{User: user, Groups: []string{group}})
	}
	own, other := as("apivip:node:"+c.server.Name, "apivip:control-plane"), as("apivip:node:other", "apivip:control-plane")
	kubelet := as("system:node:"+c.worker.Name, "system:nodes")
	c.waitEnforced(own)

	agent := c.worker.StartAgent(lab.AgentOptions{Kubeconfig: kubelet})
	files := etcdFiles(t, daemonSet(t, render(t), controlPlane))
	c.waitContent(c.startReporter(lab.AgentOptions{Kubeconfig: own, Wrapper: c.withEtcdFiles(files)}), agent)

	c.checkReads(own)
	c.checkCannotWrite(kubelet, byRBAC)
	c.checkCannotWrite(as("system:node:"+c.server.Name, "system:nodes"), byRBAC)
	c.checkWrites(other, "other")
	c.checkCannotWrite(other, byPolicy)
	c.checkCannotWrite(as("misnamed", "apivip:control-plane"), byPolicy)
}

func TestHelmInstallsAndTurnsIntoTheCleaner(t *testing.T) {
	c := newCluster(t)
	c.helm("install", "apivip", chart)
	c.waitEnforced(c.podKubeconfig(controlPlane, c.server.Name))

	c.helm("upgrade", "apivip", chart, "--reuse-values", "--set=variant=uninstall")
	sets, err := c.Admin().AppsV1().DaemonSets("").List(t.Context(), metav1.ListOptions{})
	c.check(err)
	var names []string
	for _, set := range sets.Items {
		names = append(names, set.Name)
	}
	equal(t, "the DaemonSets", names, []string{cleaner})
	c.helm("uninstall", "apivip")
}
