package checks

import (
	"encoding/json"
	"fmt"

	"github.com/apivip/apivip/controlplane/ops/doctor"
)

// wantNoFindings runs the doctor with no flags, on the host and in the agent's pod.
func (r *suite) wantNoFindings() {
	r.t.Helper()
	container := containerOf(r.awaitPod("the agent's pod", ourPods))
	for place, program := range map[string]string{
		"on the host": hostBinary,
		"in the pod":  execIn(container) + "/apivip",
	} {
		r.await("the doctor "+place, func() error {
			output, err := r.Run(program + " doctor --output=json")
			var report doctor.Report
			if err == nil {
				err = json.Unmarshal([]byte(output), &report)
			}
			if err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			for _, check := range report.Checks {
				if check.Result != doctor.OK {
					return fmt.Errorf("%+v, with the findings %+v", check, report.Findings)
				}
			}
			return nil
		})
	}
}
