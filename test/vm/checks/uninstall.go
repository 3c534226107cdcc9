package checks

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/apivip/apivip/test/lab/protocol"
)

// traces prints what there is of apivip in the worker's kernel, files and systemd.
const traces = `
	for kind in prog map; do bpftool $kind show | grep -o 'name apivip_[a-z0-9_]*' || true; done
	for path in /sys/fs/bpf/*apivip* /var/lib/apivip /opt/apivip /etc/systemd/system/*apivip* /etc/systemd/system/*/*apivip*; do
		if [ -e "$path" ] || [ -L "$path" ]; then echo "$path"; fi
	done
	grep -o '[^ ]*/bpf/apivip[^ ]*' /proc/mounts || true`

func (r *suite) uninstall() {
	r.kubectl("delete", "--wait=false", r.manifest("apivip.yaml"))
	r.awaitNoPods()

	// With no agent the VIPs go on, and kubelet's must not be taken from under it.
	r.wantReach(r.service(), r.survivors()...)
	if output, err := r.Run(hostBinary + " uninstall"); err == nil || !strings.Contains(err.Error(), "kubelet") {
		r.t.Fatalf("uninstall did not refuse for kubelet's sake: %v\n%s", err, output)
	}
	r.wantTraces()

	r.pointKubelet(r.last.Address)
	r.kubectl("apply", r.manifest("uninstall.yaml"))
	r.awaitPod("the cleaner's pod", ourPods)
	r.await("the other nodes' cleaners", func() error {
		pods, err := r.placedPods()
		if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return !isReady(pod) }); i >= 0 {
			return fmt.Errorf("the one on %s is not ready", pods[i].Spec.NodeName)
		}
		return err
	})
	r.kubectl("delete", "--wait=false", r.manifest("uninstall.yaml"))
	r.awaitNoPods()
	r.awaitClean()
}

func (r *suite) wantTraces() {
	r.t.Helper()
	found := r.sh(traces)
	for _, trace := range []string{"apivip_connect4", "apivip_vips", pins, "/var/lib/apivip", "/opt/apivip", restoreUnit} {
		if !strings.Contains(found, trace) {
			r.t.Fatalf("before the removal, %s is not among:\n%s", trace, found)
		}
	}
}

// awaitNoTraces waits, as the kernel frees programs and maps a little later.
func (r *suite) awaitNoTraces() {
	r.t.Helper()
	r.await(r.nodeName()+" to be clean", func() error { return equal("what is left", r.sh(traces), "") })
}

// awaitClean waits until neither the worker nor the API has anything of apivip.
func (r *suite) awaitClean() {
	r.t.Helper()
	r.awaitNoTraces()
	var dials protocol.Dials
	r.ask(dialer, protocol.DialerQuestion{Dial: &protocol.DialOptions{To: r.service(), Timeout: 3 * time.Second}}, &dials)
	r.must(equal("dials to the Service address that failed", len(dials.Failed()), 1))
	r.await("the manifest's objects to go", func() error {
		left, err := r.Kubectl("get", "--ignore-not-found", "--output=name", r.manifest("apivip.yaml"))
		if err != nil {
			return err
		}
		return equal("what is left", left, "")
	})
}

func (r *suite) awaitNoPods() {
	r.t.Helper()
	r.await("apivip's pods to go", func() error {
		pods, err := r.placedPods()
		if err != nil {
			return err
		}
		return equal("pods", len(pods), 0)
	})
}

// placedPods returns apivip's on every node that has room for one.
func (r *suite) placedPods() ([]corev1.Pod, error) { return r.pods(ourPods, "spec.nodeName!=") }
