package checks

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/apivip/apivip/test/vm/guest"
	"github.com/apivip/apivip/test/vm/rig"
)

// labSuite is a suite on a cluster that kubeadm has set up in the lab.
type labSuite struct {
	*suite
	cluster *InLab
	rig     *rig.Cluster
	worker  *guest.Guest
}

func newLabSuite(t *testing.T, c *rig.Cluster, worker *guest.Guest) *labSuite {
	cluster := &InLab{Rig: c, Guest: worker}
	return &labSuite{newSuite(t, cluster), cluster, c, worker}
}

// commands returns one of a page's blocks of them, counted from zero.
func (r *suite) commands(page string, block int) string {
	r.t.Helper()
	text, err := os.ReadFile(r.inDeploy("../" + page))
	r.must(err)
	return regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1)[block][1]
}

// follow types those on the laptop, word for word, and returns what the last one printed.
func (r *labSuite) follow(page string, block int) (printed string) {
	r.t.Helper()
	for line := range strings.Lines(r.commands(page, block)) {
		r.t.Logf("  $ %s", strings.TrimSpace(line))
		if !strings.Contains(line, "# once") {
			printed = r.rig.Shell.Type(line)
			continue
		}
		r.await("that to show a ready agent", func() (err error) {
			printed, err = r.rig.Shell.Run(line)
			return errors.Join(err, says(printed, ", ready"))
		})
	}
	return printed
}

// installAsREADME also starts the agents that no DaemonSet can.
func (r *labSuite) installAsREADME() {
	r.t.Helper()
	r.rig.Shell.Type("kubectl wait --for=delete namespace/apivip-system namespace/apivip-nodes --timeout=5m")
	r.t.Logf("  it printed:\n%s", r.follow("README.md", 0))
	r.rig.StartAgents()
}

func (r *labSuite) uninstallFrom(nodes ...Node) {
	r.t.Helper()
	r.t.Logf("  it printed:\n%s", r.follow("docs/remove.md", 0))
	r.awaitNoPods()
	for _, node := range nodes {
		r.on(node).awaitNoTraces()
	}
}
