package checks

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/test/vm/rig"
)

// gather moves the node's clients to one server, by draining the others for a while.
func (r *suite) gather(on Server) {
	r.t.Helper()
	others := slices.DeleteFunc(r.Servers(), func(s Server) bool { return s == on })
	r.annotateDrain(`"true"`, others...)
	r.awaitInUse(on)
	r.awaitStatus("the clients to gather on "+on.Node, func(report status.Report) error {
		if slices.ContainsFunc(report.Backends, func(b status.Backend) bool { return (b.Connections > 0) != (b.Address == on.Address) }) {
			return fmt.Errorf("the backends are %+v", report.Backends)
		}
		return nil
	})
	r.awaitRenewal("kubelet to be connected again")
	r.annotateDrain("null", others...)
	r.awaitInUse(r.Servers()...)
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
				return e.Backend == r.first.Address && strings.Contains(fmt.Sprint(e.Processes), command)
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

// rescue has one server refuse new connections, which the agent does not see on those that it holds.
func (r *labSuite) rescue() {
	r.t.Helper()
	r.kubectl("run", "curl", "--image="+rig.SystemImage, "--labels=app=curl")
	container := containerOf(r.awaitPod("a pod with curl", "app=curl"))
	r.edit("rescue: {enabled: true}", "rescue to be on", func(status.Report) error {
		_, err := r.Run(fromAgent("/metrics") + " | grep apivip_rescues_total")
		return err
	})
	time.Sleep(10 * time.Second) // rescue leaves a new link to the CNI for 5 s

	// One process dials each server in turn.
	curl := "curl --http1.1 -H Connection:close -ksm 20 -w '%{http_code} '" + strings.Repeat(" -o /dev/null https://"+r.service().String()+"/version", len(r.Servers()))
	for i, script := range []string{execIn(container) + curl, curl} {
		r.awaitInUse(r.Servers()...)
		accept := r.cluster.server(r.first).RefuseDials(r.worker.Addr())
		statuses := r.sh(script + " || true")
		accept()
		r.must(errors.Join(
			equal("the statuses for "+[]string{"a pod", "the node"}[i], statuses, strings.Repeat("200 ", len(r.Servers()))),
			says(r.sh(fromAgent("/metrics")+" | grep ^apivip_rescues"), fmt.Sprintf(`{result="rescued"} %d`, i+1))))
	}

	r.kubectl("delete", "pod/curl", "--grace-period=1")
	r.edit("", "rescue to be off", func(status.Report) error {
		_, err := r.Run("! " + fromAgent("/metrics") + " | grep apivip_rescues_total")
		return err
	})
}
