package checks

import (
	"fmt"
	"slices"
	"strings"
)

// cutPower leaves kubelet nothing but the VIP, and the agent nothing but a dead
// seed. Only the boot unit and the state file can bring the node back.
func (r *suite) cutPower() {
	r.powerCycle(func() { r.Kill(r.first) }, ourPods, clientLabel)
	r.awaitInUse(r.survivors()...)
	r.startLoad()
	r.wantReach(extraVIP, r.survivors()...)
	r.wantRestoredFirst()
}

// powerCycle waits until the pods with those labels are back.
func (r *suite) powerCycle(meanwhile func(), labels ...string) {
	r.t.Helper()
	before := map[string]string{}
	for _, label := range labels {
		before[label] = r.awaitPod("the pod with "+label, label).Status.ContainerStatuses[0].ContainerID
	}

	r.PowerOff()
	meanwhile()
	r.PowerOn()

	r.awaitRenewal("kubelet to renew its Lease")
	for label, old := range before {
		r.await("a new container of the pod with "+label, func() error {
			pod, err := r.readyPod(label)
			if err == nil && pod.Status.ContainerStatuses[0].ContainerID == old {
				return fmt.Errorf("the status of %s is from before", pod.Name)
			}
			return err
		})
	}
}

// wantRestoredFirst asks systemd, as kubelet tries again and again, and would come back in any order.
func (r *suite) wantRestoredFirst() {
	r.t.Helper()
	r.must(equal("the result of "+restoreUnit, r.sh("systemctl show --value --property=Result "+restoreUnit), "success\n"))
	if after := r.sh("systemctl show --value --property=After kubelet.service"); !slices.Contains(strings.Fields(after), restoreUnit) {
		r.t.Fatalf("kubelet starts after only %s", after)
	}
	restored, started := r.monotonic(restoreUnit, "ExecMainExitTimestampMonotonic"), r.monotonic("kubelet.service", "ExecMainStartTimestampMonotonic")
	if restored == 0 || restored > started {
		r.t.Fatalf("%s ended %d µs after boot, and kubelet started at %d µs", restoreUnit, restored, started)
	}
}

// awaitNoBootUnit is for a node whose kubelet needs no VIP. The host's binary stays.
func (r *suite) awaitNoBootUnit() {
	r.t.Helper()
	r.await("the host to have the binary and no boot unit", func() error {
		_, err := r.Run(fmt.Sprintf("test -x %s && test ! -e /etc/systemd/system/%s", hostBinary, restoreUnit))
		return err
	})
}

func (r *suite) monotonic(unit, property string) (microseconds int64) {
	r.t.Helper()
	_, err := fmt.Sscan(r.sh(fmt.Sprintf("systemctl show --value --property=%s %s", property, unit)), &microseconds)
	r.must(err)
	return microseconds
}
