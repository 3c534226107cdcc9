package scenario_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/cluster/heartbeat"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// startHeartbeats runs an agent beside each apiserver, and waits until the worker
// has heard from each.
func (c *cluster) startHeartbeats() {
	c.t.Helper()
	c.beside = c.StartHeartbeats()
	c.agent.WaitHeartbeats(c.Backends()...)
}

// takeEtcdFilesFrom leaves the agent beside a server with etcd's health port alone.
func (c *cluster) takeEtcdFilesFrom(s *lab.Server) {
	c.t.Helper()
	agent := c.beside[slices.Index(c.Servers, s)]
	agent.Options.Config = ""
	agent.Restart()
	c.waitWarning(agent, "etcd-credentials", "only etcd's health port")
	agent.WaitHeartbeats(c.Backends()...)
}

func (c *cluster) heartbeatOf(s *lab.Server) (map[string]string, error) {
	lease, err := c.Admin().CoordinationV1().Leases(heartbeat.Namespace).Get(c.t.Context(), s.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if len(lease.OwnerReferences) != 1 {
		return nil, fmt.Errorf("the Lease of %s is not owned by its Node", s)
	}
	return lease.Annotations, nil
}

func (c *cluster) waitHeartbeat(s *lab.Server, want model.Health) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		notes, err := c.heartbeatOf(s)
		if err != nil {
			return err
		}
		return equal("the heartbeat of "+s.Name, model.Health(notes["apivip.io/state"]), want)
	})
}

// waitEviction returns the first eviction of a server that the agent records.
func (c *cluster) waitEviction(agent *lab.Agent, s *lab.Server) (found status.Eviction) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		for _, e := range agent.Status().Evictions {
			if found = e; e.Backend == s.Backend() {
				return nil
			}
		}
		return fmt.Errorf("%s was not evicted", s)
	})
	return found
}

// waitMoved waits until each client works, and on some other server.
func (c *cluster) waitMoved(clients lab.Clients, from *lab.Server) {
	c.t.Helper()
	c.Eventually(soon, func() error { return equal("clients on "+from.Name, len(clients.On(from)), 0) })
	clients.WaitWorking()
}

// noResets is an error once any agent has ordered an eviction.
func (c *cluster) noResets() error {
	for _, agent := range append([]*lab.Agent{c.agent}, c.beside...) {
		if evictions := agent.Status().Evictions; len(evictions) > 0 {
			return fmt.Errorf("%s evicted: %+v", agent, evictions)
		}
	}
	return nil
}

// onlyQuietMoves is an error if any agent has cut a connection that had a request in flight.
func (c *cluster) onlyQuietMoves() error {
	for _, agent := range append([]*lab.Agent{c.agent}, c.beside...) {
		for _, e := range agent.Status().Evictions {
			if e.Force != model.Paced || e.Interrupted > 0 {
				return fmt.Errorf("%s evicted: %+v", agent, e)
			}
		}
	}
	return nil
}

func (c *cluster) waitNoWarnings(agent *lab.Agent) {
	c.t.Helper()
	c.Eventually(soon, func() error { return equal("warnings", fmt.Sprint(agent.Status().Warnings), "[]") })
}

func (c *cluster) waitDial(to netip.AddrPort, want lab.Outcome) {
	c.t.Helper()
	c.Eventually(soon, func() error { return equal("a dial to "+to.String(), c.worker.Dial(to, 1)[0].Outcome, want) })
}

// waitSaved waits until the worker's state file has these and the Service address.
func (c *cluster) waitSaved(backends ...netip.AddrPort) {
	c.t.Helper()
	for _, address := range append(backends, c.Service()) {
		c.waitSavedText(address.String())
	}
}

func (c *cluster) waitSavedText(text string) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		content, err := os.ReadFile(filepath.Join(c.worker.StateDir, "state.json"))
		if err == nil && !strings.Contains(string(content), text) {
			err = fmt.Errorf("the state file lacks %s:\n%s", text, content)
		}
		return err
	})
}

// ageWatches waits until they are old enough to resume. A watch that ends within
// a second, with no event, makes client-go list again, whatever ended it.
func (c *cluster) ageWatches(clients lab.Clients) {
	c.t.Helper()
	before := clients.Stats().FailedGets
	c.Consistently(1500*time.Millisecond, func() error { return equal("failed GETs", clients.Stats().FailedGets, before) })
}

func leadsTo(agent *lab.Agent, vip netip.AddrPort, backends ...netip.AddrPort) error {
	if err := sameSet(vipOf(agent, vip).Backends, backends); err != nil {
		return fmt.Errorf("%s: %w", vip, err)
	}
	return nil
}

// waitLeadsTo waits until a VIP of the worker has these backends and no others.
func (c *cluster) waitLeadsTo(vip netip.AddrPort, backends ...netip.AddrPort) {
	c.t.Helper()
	c.Eventually(soon, func() error { return leadsTo(c.agent, vip, backends...) })
}

// publishConfig puts a config where the chart does, and returns it.
func (c *cluster) publishConfig(lines ...string) string {
	c.t.Helper()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "apivip"}, Data: map[string]string{"config.yaml": configOf(lines...)}}
	_, err := c.Admin().CoreV1().ConfigMaps(lab.Namespace).Create(c.t.Context(), object, metav1.CreateOptions{})
	c.must(err)
	return configOf(lines...)
}

func (c *cluster) annotateNode(name, key, value string) {
	c.t.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, key, value)
	_, err := c.Admin().CoreV1().Nodes().Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	c.must(err)
}

// pointKubeletAt gives the worker a kubelet's kubeconfig, and returns its path.
func (c *cluster) pointKubeletAt(server netip.AddrPort) string {
	path := filepath.Join(c.worker.HostRoot, "etc/kubernetes/kubelet.conf")
	options := lab.KubeconfigOptions{Server: server.String(), TLSServerName: "kubernetes", Embed: true} // the lab's CA file is not under that root
	c.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Link(c.KubeconfigWith(options), path)))
	return path
}

func (c *cluster) wantRefusal(text string, args ...string) {
	c.t.Helper()
	if _, err := c.worker.Apivip(args...); err == nil || !strings.Contains(err.Error(), text) {
		c.t.Fatalf("apivip %v gives %v, want %q", args, err, text)
	}
}

func (c *cluster) kubectl(through *lab.Server, args ...string) string {
	c.t.Helper()
	out, err := through.Kubectl(c.Kubeconfig(through.Backend()), args...)
	c.must(err)
	return out
}
