package scenario_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// onHost returns the content of a file on the worker, or nothing.
func (c *cluster) onHost(name string) string {
	content, _ := os.ReadFile(filepath.Join(c.worker.HostRoot, name))
	return string(content)
}

func TestRebootAndRemoval(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	c.apivip("restore") // on a new node there is nothing to do, and that is no failure
	conf := c.pointKubeletAt(loopback)
	c.startAgent(lab.AgentOptions{Config: configOf("service: {scope: host}"), Flags: []string{"--install-restore"}})
	c.waitSaved(c.Backends()...)
	c.Eventually(soon, func() error {
		return equal("the unit", strings.Contains(c.onHost(bootunit.Unit), "Before=kubelet.service"), true)
	})
	c.apivip("restore") // nor beside an agent

	t.Log("the unit's own command brings the VIPs back, with no network, and whatever the mode has become")
	c.worker.Reboot()
	c.must(os.WriteFile(filepath.Join(c.worker.StateDir, "mode"), []byte("observe"), 0o600))
	c.worker.Unplug()
	_, command, _ := strings.Cut(c.onHost(bootunit.Unit), "ExecStart=")
	command, _, _ = strings.Cut(command, "\n")
	c.worker.Run("sh", "-c", c.worker.HostRoot+command+" --host-root="+c.worker.HostRoot)
	c.worker.Plug()
	c.wantSpread(c.worker.Dial(loopback, 4), c.Backends()...)
	c.wantSpread(c.worker.Dial(c.Service(), 4), c.Backends()...)
	c.must(equal("a pod's dial, as configured", c.worker.NewPod("pod").Dial(c.Service(), 1)[0].Outcome, lab.Unreachable))

	t.Log("status reads the pins")
	holder := c.worker.StartDialer()
	holder.DialWith(lab.DialOptions{To: loopback, Count: 2, Hold: true})
	var report status.Report
	c.must(json.Unmarshal([]byte(c.apivip("status", "-o", "json")), &report))
	c.must(equal("backends", len(report.Backends), 2))
	for _, b := range report.Backends {
		c.must(equal("in the map, with a connection", b.State == model.Active && b.Connections == 1 && !report.Ready, true))
	}

	t.Log("and warns of a state file that it cannot read")
	c.must(os.Truncate(filepath.Join(c.worker.StateDir, "state.json"), 10))
	c.must(equal("a warning", strings.Contains(c.apivip("status"), "state-unreadable"), true))

	t.Log("uninstall refuses while a client, or kubelet's file, depends on the loopback VIP")
	c.must(os.Remove(conf))
	c.wantRefusal("is connected through the VIP "+loopback.String(), "uninstall")
	holder.Close()
	c.pointKubeletAt(loopback)
	c.wantRefusal("/etc/kubernetes/kubelet.conf names the VIP", "uninstall")
	c.wantSpread(c.worker.Dial(loopback, 2), c.Backends()...)

	c.apivip("uninstall", "--force")
	c.must(equal("a dial", c.worker.Dial(loopback, 1)[0].Outcome, lab.Refused))
	for _, path := range []string{c.worker.BPFFS, c.worker.StateDir, filepath.Join(c.worker.HostRoot, filepath.Dir(bootunit.Binary))} {
		_, err := os.Stat(path)
		c.must(equal(path+" is gone", errors.Is(err, fs.ErrNotExist), true))
	}
	c.must(equal("the unit", c.onHost(bootunit.Unit), ""))
	c.wantRefusal("nothing is pinned", "status")
}

func TestTheBootBinaryIsReplacedOnlyByOneThatWorks(t *testing.T) {
	c := newSharedCluster(t)
	const old = "the release before"
	path := filepath.Join(c.worker.HostRoot, bootunit.Binary)
	c.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(old), 0o755)))
	isOld := func() error { return equal("the old binary is there", c.onHost(bootunit.Binary) == old, true) }

	c.startAgent(lab.AgentOptions{Flags: []string{"--install-restore"}})

	c.Consistently(10*time.Second, isOld)
	c.Eventually(2*soon, func() error { return equal("it is replaced", isOld() != nil, true) })
	c.must(equal("by one that runs", strings.HasPrefix(c.worker.Run(path, "version"), "apivip "), true))
}
