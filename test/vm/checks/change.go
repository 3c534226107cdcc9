package checks

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
)

// extraVIP is in a range that is kept for documentation.
var extraVIP = netip.MustParseAddrPort("203.0.113.100:6443")

func (r *suite) edit(config, what string, check func(status.Report) error) {
	r.t.Helper()
	agent := r.awaitPod("the agent's pod", ourPods)
	r.configure(config)
	r.awaitStatus(what, func(report status.Report) error {
		err := check(report)
		if err != nil {
			// kubelet looks at a pod's ConfigMaps once a minute, or when the pod changes.
			_, nudged := r.API().CoreV1().Pods(namespace).Patch(r.t.Context(), agent.Name, types.MergePatchType,
				fmt.Appendf(nil, `{"metadata": %s}`, stamp()), metav1.PatchOptions{})
			return errors.Join(err, nudged)
		}
		return nil
	})
}

func (r *suite) editConfig() {
	agent := r.awaitPod("the agent's pod", ourPods)
	r.resetStats()
	rejected := func(want bool) func(status.Report) error {
		return func(report status.Report) error {
			got := slices.ContainsFunc(report.Warnings, func(w model.Warning) bool { return w.Code == "config-rejected" })
			return equal(fmt.Sprintf("config-rejected among %+v", report.Warnings), got, want)
		}
	}

	good := r.seeded(fmt.Sprintf("extraVIPs: [{address: %q}]", extraVIP))
	r.edit(good, "the new VIP", func(report status.Report) error {
		if !slices.ContainsFunc(report.VIPs, func(vip status.VIP) bool {
			return vip.Address == extraVIP && sameSet(vip.Backends, addresses(r.survivors()))
		}) {
			return fmt.Errorf("the VIPs are %+v", report.VIPs)
		}
		return nil
	})
	r.wantReach(extraVIP, r.survivors()...)

	r.edit(r.seeded("mode: nonsense"), "the bad config to be rejected", rejected(true))
	r.wantReach(extraVIP, r.survivors()...)
	r.wantReach(r.service(), r.survivors()...)

	r.edit(good, "the warning to go", rejected(false))
	r.wantUndisturbed()
	after := r.awaitPod("the agent's pod", ourPods)
	r.must(equal("the agent's container", after.Status.ContainerStatuses[0].ContainerID, agent.Status.ContainerStatuses[0].ContainerID))
}

// stamp is metadata that differs each time.
func stamp() string {
	return fmt.Sprintf(`{"annotations": {"test.apivip.io/stamp": "%d"}}`, time.Now().UnixNano())
}

func (r *suite) rollOut() {
	old, service := r.awaitPod("the agent's pod", ourPods), r.service()
	r.resetStats()

	_, err := r.API().AppsV1().DaemonSets(namespace).Patch(r.t.Context(), daemonSet, types.MergePatchType,
		fmt.Appendf(nil, `{"spec": {"template": {"metadata": %s}}}`, stamp()), metav1.PatchOptions{})
	r.must(err)

	// The client's one connection would outlive the hooks, so new ones are made too.
	r.await("a new agent, while the pod keeps dialling", func() error {
		if reached := r.dial(service); slices.Contains(reached, r.first.Address) {
			r.t.Fatalf("a dial went to the removed member: %v", reached)
		}
		pod, err := r.readyPod(ourPods)
		if err == nil && pod.UID == old.UID {
			return errors.New("the old pod is still there")
		}
		return err
	})
	r.awaitInUse(r.survivors()...)
	r.wantReach(service, r.survivors()...)
	r.wantUndisturbed()
	r.wantLinks()
}
