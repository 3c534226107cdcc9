package vm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/apivip/apivip/test/image"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/vm/checks"
	"github.com/apivip/apivip/test/vm/guest"
)

const workerName = "worker"

func TestKubelet(t *testing.T) {
	images := append(checks.Images(t), sandboxImage(t))

	t.Log("starting the control plane")
	l := lab.New(t)
	c := &cluster{t: t, cp: l.StartControlPlane(lab.ControlPlaneOptions{
		APIServerFlags: []string{"--kubelet-preferred-address-types=InternalIP"}, // the lab has no DNS
		SANs:           []string{lab.Floating.Addr().String()},
	})}
	c.last = c.cp.Servers[len(c.cp.Servers)-1]
	c.kubeconfig = c.cp.Kubeconfig(c.last.Backend())
	c.cp.StartHeartbeats()
	c.startControllers()

	t.Log("booting the worker")
	c.Guest = guest.New(t, l, workerName, guest.Linux61, func(disk guest.Disk) { c.fillDisk(disk, images) })
	c.PowerOn()
	t.Log("importing the images")
	must(c.Run(fmt.Sprintf(`
		echo KUBELET_EXTRA_ARGS=--node-ip=%s >/etc/default/kubelet
		systemctl start containerd
		for tar in /opt/images/*; do ctr --namespace k8s.io images import "$tar"; done
		systemctl enable --now kubelet
		sync`, c.Addr())))(t)

	if t.Run("with no kube-proxy", func(t *testing.T) { checks.Run(t, c) }) {
		t.Run("behind a balancer", func(t *testing.T) { checks.RunBehind(t, c, c.startBalancer(l)) })
	}
}

// startBalancer leaves out the servers that earlier checks have ruined.
func (c *cluster) startBalancer(l *lab.Lab) checks.Balancer {
	for _, s := range c.cp.Servers {
		if !s.APIServer.Running() {
			c.cp.Decommission(s)
		}
	}
	front := l.NewMachine("balancer")
	l.Float(front)
	haproxy := front.StartHAProxy(lab.Floating, c.cp.Backends(), lab.HAProxyStock)
	c.cp.PublishEndpoint(lab.Floating.String())
	return checks.Balancer{Address: lab.Floating, Freeze: func() { haproxy.Freeze() }, Thaw: func() { haproxy.Thaw() }}
}

// sandboxImage stands in for the pause image, as the lab has no route out.
func sandboxImage(t *testing.T) string {
	t.Helper()
	sandbox := image.Image{
		Name:       "localhost/sandbox:test",
		Program:    filepath.Join(must(guest.Root(guest.Linux61))(t), "bin/busybox"),
		Entrypoint: []string{"/sleep", "1d"},
	}
	tar := filepath.Join(t.TempDir(), "sandbox.tar")
	if err := sandbox.Write(tar); err != nil {
		t.Fatal(err)
	}
	return tar
}

// cluster is the lab's control plane with a guest as its worker. The servers
// have no kubelet, so their Nodes have room for no pod, and the lab runs their agents.
type cluster struct {
	*guest.Guest
	t          *testing.T
	cp         *lab.ControlPlane
	last       *lab.Server
	kubeconfig string // an administrator's, for the last server
}

func (c *cluster) startControllers() {
	flags := []string{"--kubeconfig=" + c.kubeconfig, "--leader-elect=false", "--secure-port=0"}
	c.last.Start(must(programs.Kubernetes("kube-scheduler"))(c.t), flags...)
	c.last.Start(must(programs.Kubernetes("kube-controller-manager"))(c.t), append(flags, "--root-ca-file="+c.cp.CAFile)...)
}

func (c *cluster) fillDisk(disk guest.Disk, images []string) {
	disk.Add(os.DirFS("testdata"), "worker")
	disk.Copy(must(programs.Kubernetes("kubelet"))(c.t), "/usr/local/bin/kubelet")
	disk.Copy(c.cp.KubeconfigWith(lab.KubeconfigOptions{
		User: "system:node:" + workerName, Groups: []string{"system:nodes"}, Embed: true,
	}), "/etc/kubernetes/kubelet.conf")
	disk.Copy(must(programs.Kubernetes("kube-proxy"))(c.t), "/usr/local/bin/kube-proxy")
	disk.Copy(c.cp.KubeconfigWith(lab.KubeconfigOptions{Server: lab.Floating.String(), User: "system:kube-proxy", Embed: true}), "/etc/kubernetes/kube-proxy.conf")
	for _, tar := range images {
		disk.Copy(tar, "/opt/images/"+filepath.Base(tar))
	}
}

func (c *cluster) Servers() (servers []checks.Server) {
	for _, s := range c.cp.Servers {
		servers = append(servers, checks.Server{Node: s.Name, Address: s.Backend()})
	}
	return servers
}

func (c *cluster) Worker() string { return workerName }

func (c *cluster) API() kubernetes.Interface { return c.last.Admin() }

func (c *cluster) Kubectl(args ...string) (string, error) {
	return c.last.Kubectl(c.kubeconfig, append(args, "--request-timeout=1m")...)
}

func (c *cluster) Helm(args ...string) (string, error) {
	cmd := c.last.Command(must(programs.Helm())(c.t), append(args, "--kubeconfig="+c.kubeconfig)...)
	cmd.Env = append(cmd.Env, "HOME="+c.t.TempDir())
	helm := c.last.StartCommand(cmd)
	for helm.Running() { // it has a timeout of its own, which is longer than Wait's
		time.Sleep(time.Second)
	}
	return helm.Log(), helm.Wait()
}

func (c *cluster) RemoveMember(s checks.Server) {
	// An election would fail the checks' own requests.
	c.cp.MoveLeader(c.last)
	c.server(s).RemoveMember()
}

func (c *cluster) Kill(s checks.Server) { c.server(s).APIServer.Kill() }

func (c *cluster) server(s checks.Server) *lab.Server {
	return c.cp.Servers[slices.Index(c.Servers(), s)]
}
