package deploy_test

import (
	"errors"
	"os"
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
	for _, files := range etcdFiles {
		c.installEtcdFiles(files)
		reporter := c.startReporter(lab.AgentOptions{Kubeconfig: own, Config: config})
		c.waitContent(reporter, agent)
		c.awaitRecords()
		reporter.Stop()
	}

	c.checkEvents(own)
	c.checkRequests(own, reader)
	c.checkReads(own)
	c.checkReads(reader)
	c.checkCannotWrite(reader, byRBAC)
	c.wantRefused("a worker writes its own heartbeat", c.applyLease(reader, c.worker.Name), byRBAC)
	c.check(c.applyLease(other, "other"))
	c.checkCannotWrite(other, byPolicy)
	c.checkCannotWrite(c.tokenKubeconfig(controlPlane, nil), byPolicy)

	agent.Stop() // or it would write over the records that follow
	c.checkRecords(reader, own)

	c.kubectl("delete", "--wait=false", "-f", root+"/deploy/apivip.yaml")
	c.kubectl("apply", "-f", root+"/deploy/uninstall.yaml")
}

// etcdFiles has where kubeadm, k3s and RKE2 keep etcd's CA, a client's certificate and its key, and the member's data.
var etcdFiles = [][]string{
	{"etc/kubernetes/pki/etcd/ca.crt", "etc/kubernetes/pki/etcd/healthcheck-client.crt", "etc/kubernetes/pki/etcd/healthcheck-client.key", "var/lib/etcd/member"},
	rancherFiles("var/lib/rancher/k3s/server/"),
	rancherFiles("var/lib/rancher/rke2/server/"),
}

func rancherFiles(dir string) []string {
	return []string{dir + "tls/etcd/server-ca.crt", dir + "tls/etcd/client.crt", dir + "tls/etcd/client.key", dir + "db/etcd/member"}
}

// installEtcdFiles gives the server's host the lab's at these paths, and at no others.
func (c *cluster) installEtcdFiles(paths []string) {
	host := c.server.HostRoot
	c.check(errors.Join(os.RemoveAll(host+"/etc/kubernetes"), os.RemoveAll(host+"/var/lib"), os.MkdirAll(filepath.Join(host, paths[3]), 0o700)))
	for i, source := range []string{"ca.crt", "healthcheck-client.crt", "healthcheck-client.key"} {
		path := filepath.Join(host, paths[i])
		c.check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Link(filepath.Join(c.EtcdPKI, source), path)))
	}
}

func TestSystemdRoles(t *testing.T) {
	c := newCluster(t)
	c.kubectl("apply", "-f", root+"/deploy/systemd/rbac.yaml")
	own, other := c.as("apivip:node:"+c.server.Name, "apivip:control-plane"), c.as("apivip:node:other", "apivip:control-plane")
	reader, kubelet := c.as("apivip:node:"+c.worker.Name, "apivip:workers"), c.as("system:node:"+c.worker.Name, "system:nodes")
	c.waitEnforced(own)

	agent := c.worker.StartAgent(lab.AgentOptions{Kubeconfig: reader})
	c.installEtcdFiles(etcdFiles[0])
	reporter := c.startReporter(lab.AgentOptions{Kubeconfig: own})
	c.waitContent(reporter, agent)
	c.awaitRecords()
	agent.Stop()
	reporter.Stop()
	c.checkRecords(reader, own)

	c.checkEvents(own)
	c.checkRequests(own, reader)
	c.checkReads(own)
	c.checkReads(reader)
	c.checkCannotWrite(reader, byRBAC)
	c.checkCannotWrite(c.as("system:node:"+c.server.Name, "system:nodes"), byRBAC)
	c.check(c.applyLease(other, "other"))
	c.checkCannotWrite(other, byPolicy)
	c.checkCannotWrite(c.as("misnamed", "apivip:control-plane"), byPolicy)

	t.Log("a kubelet gains no right, unless the chart is told that workers use its kubeconfig")
	_, err := c.client(kubelet).CoordinationV1().Leases(lab.Namespace).List(t.Context(), metav1.ListOptions{})
	c.wantRefused("a kubelet reads the heartbeats", err, byRBAC)
	c.wantRefused("a kubelet writes a record", c.patchRecord(kubelet, c.worker.Name, "{}"), byRBAC)
	c.applyChart("--set=variant=systemd,systemd.workerGroup=system:nodes")
	c.Eventually(soon, func() error { return refused(c.patchRecord(kubelet, c.server.Name, "{}"), "only its own record") })
	c.waitContent(c.worker.StartAgent(lab.AgentOptions{Kubeconfig: kubelet}))
	c.check(c.patchRecord(kubelet, c.worker.Name, "{}"))
	c.checkCannotWrite(kubelet, byRBAC)
}

func TestHelmInstallsAndTurnsIntoTheCleaner(t *testing.T) {
	c := newCluster(t)
	equal(t, "whether Helm says what to do next", strings.Contains(c.helm("install", "apivip", chart), "rollout status ds/apivip-control-plane"), true)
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
