package checks

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
)

// withOnly drains the other servers while it runs a function.
func (r *suite) withOnly(server Server, meanwhile func()) {
	r.t.Helper()
	drainOthers := func(value string) {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, model.DrainAnnotation, value)
		for _, s := range slices.DeleteFunc(r.Servers(), func(s Server) bool { return s == server }) {
			_, err := r.API().CoreV1().Nodes().Patch(r.t.Context(), s.Node, types.MergePatchType, patch, metav1.PatchOptions{})
			r.must(err)
		}
	}
	drainOthers(`"true"`)
	meanwhile()
	drainOthers("null")
	r.awaitInUse(r.Servers()...)
}

// gather moves the node's clients to one server.
func (r *suite) gather(on Server) {
	r.t.Helper()
	r.withOnly(on, func() {
		r.awaitInUse(on)
		r.awaitStatus("the clients to gather on "+on.Node, func(report status.Report) error {
			if slices.ContainsFunc(report.Backends, func(b status.Backend) bool { return (b.Connections > 0) != (b.Address == on.Address) }) {
				return fmt.Errorf("the backends are %+v", report.Backends)
			}
			return nil
		})
		r.awaitRenewal("kubelet to be connected again")
	})
}

// failOver cuts the node off from the server of its pod and daemons. They would leave it by themselves
// in the end, so the agent must name them among those that it has reset.
func (r *labSuite) failOver(daemons ...string) {
	r.t.Helper()
	r.awaitInUse(r.Servers()...)
	r.gather(r.first)
	r.awaitWorking()
	r.resetStats()
	var earlier time.Time // by the node's clock
	r.awaitStatus("the earlier evictions", func(report status.Report) error {
		for _, e := range report.Evictions {
			earlier = e.Time
		}
		return nil
	})
	heal := r.rig.Lab.Separate(r.worker.Addr(), r.first.Address.Addr())
	defer heal()
	r.awaitStatus("them to be reset", func(report status.Report) error {
		since := slices.DeleteFunc(report.Evictions, func(e status.Eviction) bool { return !e.Time.After(earlier) })
		for _, command := range append(daemons, apiclient) {
			if !slices.ContainsFunc(since, func(e status.Eviction) bool {
				return e.Backend == r.first.Address && e.Force != model.Paced && !e.DryRun && strings.Contains(fmt.Sprint(e.Processes), command)
			}) {
				return fmt.Errorf("%s is not among %+v", command, since)
			}
		}
		return nil
	})
	r.wantUnharmed()
	r.wantReach(r.service(), r.survivors()...)
	r.awaitRenewal("kubelet to renew its Lease")
}
