// Package kubeadm_test runs the checks on clusters that kubeadm made: in the lab's guests,
// in kind's containers, and in Vagrant's virtual machines. The last two download from the Internet.
package kubeadm_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/vm/checks"
)

// machines is what differs between kind and Vagrant. A machine is named as its Node is.
type machines interface {
	// shell prepares a script to run as root with sh -e.
	shell(machine, script string) *exec.Cmd
	address(machine string) netip.Addr
	powerOff(machine string)
	powerOn(machine string)
}

// cluster is a checks.Cluster whose machines this one can reach directly.
type cluster struct {
	t          *testing.T
	machines   machines
	servers    []checks.Server
	worker     string
	kubeconfig string
	api        kubernetes.Interface
}

// adopt takes a running cluster, and gives its machines the images.
func adopt(t *testing.T, m machines, servers []string, worker string) *cluster {
	t.Helper()
	c := &cluster{t: t, machines: m, worker: worker, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	for _, name := range servers {
		c.servers = append(c.servers, checks.Server{Node: name, Address: netip.AddrPortFrom(m.address(name), 6443)})
	}
	c.connect()
	for _, tar := range checks.Images(t) {
		content, err := os.ReadFile(tar)
		must(t, err)
		for _, machine := range slices.Concat(servers, []string{worker}) {
			cmd := m.shell(machine, "ctr --namespace k8s.io images import -; sync")
			cmd.Stdin = bytes.NewReader(content)
			show(t, cmd)
		}
	}
	return c
}

// connect goes past any load balancer, which would also choose the ruined server.
func (c *cluster) connect() {
	c.t.Helper()
	text, err := output(c.machines.shell(c.last().Node, "cat /etc/kubernetes/admin.conf"))
	must(c.t, err)
	config, err := clientcmd.Load([]byte(text))
	must(c.t, err)
	for _, entry := range config.Clusters {
		entry.Server = "https://" + c.last().Address.String()
	}
	must(c.t, clientcmd.WriteToFile(*config, c.kubeconfig))
	client, err := clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	must(c.t, err)
	c.api, err = kubernetes.NewForConfig(client)
	must(c.t, err)
}

func (c *cluster) last() checks.Server { return c.servers[len(c.servers)-1] }

func (c *cluster) Servers() []checks.Server { return c.servers }

func (c *cluster) Worker() checks.Node { return node{c.machines, c.worker} }

func (c *cluster) API() kubernetes.Interface { return c.api }

func (c *cluster) Kubectl(args ...string) (string, error) {
	kubectl, err := programs.Kubernetes("kubectl")
	if err != nil {
		return "", err
	}
	return output(exec.Command(kubectl, append([]string{"--kubeconfig=" + c.kubeconfig}, args...)...))
}

func (c *cluster) Helm(args ...string) (string, error) {
	helm, err := programs.Helm()
	if err != nil {
		return "", err
	}
	printed, err := exec.Command(helm, append(args, "--kubeconfig="+c.kubeconfig)...).CombinedOutput()
	return string(printed), err
}

func (c *cluster) RemoveMember(s checks.Server) {
	c.t.Helper()
	members := c.etcdctl("member", "list")
	for line := range strings.Lines(members) {
		if fields := strings.Split(line, ", "); len(fields) > 2 && fields[2] == s.Node {
			c.etcdctl("member", "remove", fields[0])
			return
		}
	}
	c.t.Fatalf("%s is not among etcd's members:\n%s", s.Node, members)
}

func (c *cluster) etcdctl(args ...string) string {
	c.t.Helper()
	const pki = "/etc/kubernetes/pki/etcd/"
	text, err := c.Kubectl(append([]string{
		"exec", "--namespace=" + metav1.NamespaceSystem, "etcd-" + c.last().Node, "--", "etcdctl",
		"--cacert=" + pki + "ca.crt", "--cert=" + pki + "healthcheck-client.crt", "--key=" + pki + "healthcheck-client.key",
	}, args...)...)
	must(c.t, err)
	return text
}

// Kill takes the whole machine and its Node, or its agent's pod could never be deleted.
func (c *cluster) Kill(s checks.Server) {
	c.t.Helper()
	c.machines.powerOff(s.Node)
	must(c.t, c.api.CoreV1().Nodes().Delete(c.t.Context(), s.Node, metav1.DeleteOptions{}))
}

type node struct {
	machines machines
	name     string
}

func (n node) String() string { return n.name }

func (n node) Run(script string) (string, error) { return output(n.machines.shell(n.name, script)) }

func (n node) PowerOff() { n.machines.powerOff(n.name) }

func (n node) PowerOn() { n.machines.powerOn(n.name) }

// inDeploy returns the path of something in the checkout's deploy directory.
func inDeploy(t *testing.T, path string) string {
	t.Helper()
	checkout, err := programs.Checkout()
	must(t, err)
	return filepath.Join(checkout, "deploy", path)
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return string(stdout), fmt.Errorf("%w: %s", err, &stderr)
	}
	return string(stdout), nil
}

// show runs a slow command that must succeed, with its progress in the test's log.
func show(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v: %v", cmd, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
