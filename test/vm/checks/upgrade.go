package checks

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/apivip/apivip/deploy/image"
)

const releasedImage = "localhost/apivip:0.1.0"

func (r *kubeadmSuite) installReleased() {
	r.rig.Shell.Type("kubectl wait --for=delete namespace/apivip-system --timeout=5m")
	r.helm("install", "apivip", r.releasedChart)
	r.rig.StartAgents()
	r.awaitRunning(releasedImage)
	volumes := r.on(r.control).awaitPod("the control-plane agent's pod", ourPods).Spec.Volumes
	r.must(equal("whether it mounts etcd's CA", slices.ContainsFunc(volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && v.HostPath.Path == "/etc/kubernetes/pki/etcd/ca.crt"
	}), true))
}

// awaitRunning waits until both machines' agents are of an image, and steer.
func (r *kubeadmSuite) awaitRunning(image string) {
	r.t.Helper()
	for _, node := range []*suite{r.suite, r.on(r.control)} {
		r.await(fmt.Sprint(node.Node, " to run ", image), func() error {
			pod, err := node.readyPod(ourPods)
			if err != nil {
				return err
			}
			return equal("the image", pod.Spec.Containers[0].Image, image)
		})
		node.awaitInUse(r.Servers()...)
	}
	r.wantReach(r.service(), r.Servers()...)
}

func (r *kubeadmSuite) upgrade() {
	r.t.Helper()
	current, err := image.InChart(r.inDeploy("chart"))
	r.must(err)
	r.follow("docs/upgrade.md", 0)
	r.awaitRunning("registry.example.com/apivip:" + current.Tag)
}

func (r *kubeadmSuite) upgradeAndRollBack() {
	r.resetStats()
	r.upgrade()
	r.awaitProtected(r.rig.Balancer.Address)

	// The changelog's step.
	r.rig.Shell.Type("helm upgrade apivip oci://registry.example.com/charts/apivip -n kube-system --reuse-values --set config.attach=root")
	r.await("the agents to attach to the root", func() error {
		var errs []error
		for _, node := range []Node{r.worker, r.control} {
			_, err := node.Run("bpftool cgroup show /sys/fs/cgroup | grep apivip_connect4")
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
	r.helm("rollback", "apivip", "1")
	r.awaitRunning(releasedImage)
	r.wantUnharmed()
}
