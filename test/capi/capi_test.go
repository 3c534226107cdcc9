// Package capi_test has Cluster API's own core and KubeadmControlPlane managers replace a control
// plane. The test stands in for the infrastructure and bootstrap providers, and for kubelets.
package capi_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/test/lab"
)

const waitLimit = 5 * time.Minute

func TestAControlPlaneIsReplacedUnderWrites(t *testing.T) {
	l := lab.New(t)
	m := startManagement(t, l)
	p := startProvider(m)
	hook := m.startHook()
	p.await("three Machines", func(all []machine) bool {
		return len(all) == 3 && !slices.ContainsFunc(all, func(m machine) bool { return !m.hasNode() || m.Annotations[preDrainHook] == "" })
	})
	old := m.machines()

	worker := l.NewMachine("worker")
	p.cp.RegisterNode(worker, nil)
	agent := worker.StartAgent(lab.AgentOptions{Kubeconfig: p.cp.Kubeconfig(p.cp.Servers[0].Backend())})
	agent.WaitHeartbeats(p.cp.Backends()...)
	clients := p.cp.StartClients(worker, lab.ClientOptions{
		Kubeconfig: p.cp.Kubeconfig(p.cp.Service()), GetsPerSecond: 2, WritesPerSecond: 5, PrivateWrites: true, Informers: 1, Lifetime: time.Hour,
	}, 1)
	p.clients = clients

	m.patch("kubeadmcontrolplane/"+clusterName, fmt.Sprintf(`{"spec": {"rollout": {"after": %q}}}`, time.Now().UTC().Format(time.RFC3339)))
	// Each case has the core manager away from before the old Machine's deletion, for longer than the hook's window.
	const away = 25 * time.Second
	for _, replacement := range []struct {
		name          string
		before, after func()
	}{
		{"with nothing in the way", func() {}, func() {}},
		{"while the core manager restarts", func() { m.core.Kill() }, func() {
			time.Sleep(away)
			m.startCore()
		}},
		{"while the Cluster is paused", func() { m.core.Freeze() }, func() {
			m.patch("cluster/"+clusterName, `{"spec": {"paused": true}}`)
			m.core.Thaw()
			time.Sleep(away)
			m.patch("cluster/"+clusterName, `{"spec": {"paused": false}}`)
		}},
	} {
		t.Log("a Machine is replaced", replacement.name)
		p.beforeJoin = func() { m.controlPlane.Freeze() }
		p.await("a fourth Machine", func(all []machine) bool {
			return len(all) == 4 && !slices.ContainsFunc(all, func(m machine) bool { return !m.hasNode() })
		})
		replacement.before()
		m.controlPlane.Thaw()
		var going machine
		p.await("an old Machine's deletion", func(all []machine) bool {
			i := slices.IndexFunc(all, func(m machine) bool { return m.DeletionTimestamp != nil })
			if i >= 0 {
				going = all[i]
			}
			return i >= 0
		})
		if len(clients.On(p.servers[going.Name])) == 0 {
			t.Fatalf("%s has no client to lose", going.Name)
		}
		replacement.after()
		p.await(going.Name+" to go", func(all []machine) bool { return !slices.ContainsFunc(all, going.is) })
		clients.WaitWorking()
		t.Log("  so far the clients saw", clients.Stats())
	}

	t.Logf("the hook said:\n%s", hook.Log())
	if strings.Contains(hook.Log(), "the deadline has passed") {
		t.Errorf("the hook ran out of time")
	}
	if slices.ContainsFunc(m.machines(), func(m machine) bool { return slices.ContainsFunc(old, m.is) }) {
		t.Errorf("an old Machine is left")
	}
	if seen := clients.Stats(); seen.FailedWrites+seen.FailedGets+seen.Relists > 0 || seen.Writes == 0 {
		t.Errorf("the clients saw %v", seen)
	}
}
