package checks

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/test/vm/rig"
)

// rescue has one server refuse new connections, which the agent does not see on those that it holds.
func (r *labSuite) rescue() {
	r.t.Helper()
	r.kubectl("run", "curl", "--image="+rig.SystemImage, "--labels=app=curl")
	container := containerOf(r.awaitPod("a pod with curl", "app=curl"))
	installed := r.config()
	r.edit(installed+"rescue: {enabled: true}", "rescue to be on", func(status.Report) error {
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
	r.edit(installed, "rescue to be off", func(status.Report) error {
		_, err := r.Run("! " + fromAgent("/metrics") + " | grep apivip_rescues_total")
		return err
	})
}
