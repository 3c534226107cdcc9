package checks

import (
	"fmt"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/test/vm/rig"
)

// Debian's gVisor has no shim for containerd, so runsc is started by hand, and takes over a pod's link.
const inSandbox = `
	pid=$(ctr --namespace=k8s.io task list | awk '$1 == "%s" {print $2}')
	mkdir -p /root/bundle; cd /root/bundle
	echo '{
		"ociVersion": "1.0.0", "root": {"path": "/", "readonly": true},
		"process": {"args": ["/usr/bin/curl", "-fksS", "https://%s/version"], "cwd": "/"},
		"linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "network", "path": "/proc/'$pid'/ns/net"}]}
	}' >config.json
	runsc --ignore-cgroups run sandbox-$pid`

// sandbox makes dials that never meet the node's connect().
func (r *kubeadmSuite) sandbox() {
	ask := func(pod string) {
		r.kubectl("run", pod, "--image="+rig.SystemImage)
		container := containerOf(r.awaitPod("a pod", "run="+pod))
		r.must(says(r.sh(fmt.Sprintf(inSandbox, container, r.service())), "gitVersion"))
		r.kubectl("delete", "pod", pod, "--grace-period=1")
	}
	steered := func(dials int) error {
		return says(r.sh(fromAgent("/metrics")+" | grep ^apivip_guest_dials || true"), fmt.Sprintf(`{outcome="steered"} %d`, dials))
	}
	ask("through-kube-proxy")
	installed := r.config()
	defer r.configure(installed)
	r.edit(installed+`packetPath: {interfaces: ["veth*"]}`, "the packet path", func(status.Report) error { return steered(0) })
	ask("steered")
	r.must(steered(1))
}
