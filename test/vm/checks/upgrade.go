package checks

import (
	"fmt"

	"github.com/apivip/apivip/deploy/image"
)

const releasedImage = "localhost/apivip:0.2.0"

func (r *kubeadmSuite) installReleased() {
	r.rig.Shell.Type("kubectl wait --for=delete namespace/apivip-system --timeout=5m")
	r.helm("install", "apivip", r.releasedChart)
	r.rig.StartAgents()
	r.awaitRunning(releasedImage)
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

	r.helm("rollback", "apivip", "1")
	r.awaitRunning(releasedImage)
	r.wantUnharmed()
}
