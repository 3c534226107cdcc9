package vm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/apivip/apivip/deploy/image"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/vm/checks"
	"github.com/apivip/apivip/test/vm/guest"
	"github.com/apivip/apivip/test/vm/rig"
)

const workerName = "worker"

func TestKubelet(t *testing.T) {
	images := append(checks.Images(t), sandboxImage(t))

	c := rig.New(t, lab.ControlPlaneOptions{NoEtcdFailover: true})
	c.StartAgents()

	t.Log("booting the worker")
	worker := guest.New(t, c.Lab, workerName, guest.Linux61, func(disk guest.Disk) { fillDisk(t, c, disk, images) })
	worker.PowerOn()
	t.Log("importing the images")
	must(worker.Run(fmt.Sprintf(`
		echo KUBELET_EXTRA_ARGS=--node-ip=%s >/etc/default/kubelet
		systemctl start containerd
		for tar in /opt/images/*; do ctr --namespace k8s.io images import "$tar"; done
		systemctl enable --now kubelet
		sync`, worker.Addr())))(t)

	cluster := &checks.InLab{Rig: c, Guest: worker}
	if t.Run("with no kube-proxy", func(t *testing.T) { checks.Run(t, cluster) }) {
		c.StartBalancer()
		c.PublishEndpoint(lab.Floating.String())
		t.Run("behind a balancer", func(t *testing.T) { checks.RunBehind(t, cluster) })
	}
}

// sandboxImage stands in for the pause image, as the lab has no route out.
func sandboxImage(t *testing.T) string {
	t.Helper()
	sandbox := image.Image{
		Name:       "localhost/sandbox:test",
		Program:    filepath.Join(must(guest.Linux61.Root())(t), "bin/busybox"),
		Entrypoint: []string{"/sleep", "1d"},
	}
	tar := filepath.Join(t.TempDir(), "sandbox.tar")
	if err := sandbox.Write(tar); err != nil {
		t.Fatal(err)
	}
	return tar
}

func fillDisk(t *testing.T, c *rig.Cluster, disk guest.Disk, images []string) {
	disk.Add(os.DirFS("testdata"), "worker")
	disk.Copy(must(programs.Kubernetes("kubelet"))(t), "/usr/local/bin/kubelet")
	disk.Copy(c.KubeconfigWith(lab.KubeconfigOptions{
		User: "system:node:" + workerName, Groups: []string{"system:nodes"}, Embed: true,
	}), "/etc/kubernetes/kubelet.conf")
	disk.Copy(must(programs.Kubernetes("kube-proxy"))(t), "/usr/local/bin/kube-proxy")
	disk.Copy(c.KubeconfigWith(lab.KubeconfigOptions{Server: lab.Floating.String(), User: "system:kube-proxy", Embed: true}), "/etc/kubernetes/kube-proxy.conf")
	for _, tar := range images {
		disk.Copy(tar, "/opt/images/"+filepath.Base(tar))
	}
}
