package checks

import (
	"fmt"
	"strings"
)

const (
	inKubeSystem = "--namespace=kube-system"
	revert       = hostBinary + " kubeconfig --revert " + kubeletKubeconfig + " && systemctl restart kubelet"
)

func (r *suite) helmRefuses() {
	r.helm("install", "apivip", r.inDeploy("chart"), fmt.Sprintf("--set=config.seeds={%s}", r.last.Address))
	r.awaitPod("the agent's pod", ourPods)
	r.awaitInUse(r.survivors()...)
	r.moveKubeletToVIP()
	before := r.awaitPod("the agent's pod", ourPods)

	output, err := r.Helm("uninstall", "apivip", inKubeSystem)
	r.t.Logf("  helm printed:\n%s", output)
	if err == nil || !strings.Contains(output, "on "+r.nodeName()+": ") || !strings.Contains(output, revert) {
		r.t.Fatalf("helm did not fail with the node and the remedy: %v", err)
	}

	// The failed Job stays for its log.
	after := r.awaitPod("the agent's pod, and no other", ourPods+",!batch.kubernetes.io/job-name")
	r.must(equal("the agent's container", after.Status.ContainerStatuses[0].ContainerID, before.Status.ContainerStatuses[0].ContainerID))
	r.wantTraces()
	r.wantReach(r.service(), r.survivors()...)
}

// helmUninstalls has the hook take away the only thing that serves the Service
// address on the node where it runs.
func (r *suite) helmUninstalls() {
	r.sh(revert)
	r.awaitRenewal("kubelet to renew its Lease without the VIP")
	r.awaitNoBootUnit()

	r.t.Logf("  helm printed:\n%s", r.helm("uninstall", "apivip"))
	r.awaitNoPods()
	r.awaitClean()
}

func (r *suite) helm(args ...string) string {
	r.t.Helper()
	output, err := r.Helm(append(args, inKubeSystem)...)
	if err != nil {
		r.t.Fatalf("helm %v: %v\n%s", args, err, output)
	}
	return output
}
