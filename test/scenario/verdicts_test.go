package scenario_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

func TestCertificateExpires(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	sound, victim := c.Servers[0], c.Servers[1]
	c.startAgent(lab.AgentOptions{})
	expiry := time.Now().Add(25 * time.Second)
	victim.CertifyUntil(expiry)
	c.agent.Restart() // its held connection is now one of that certificate
	c.agent.WaitReady()
	waitDown := func(since time.Time) {
		t.Helper()
		c.Eventually(3*soon, func() error {
			b := c.agent.Backend(victim.Backend())
			return equal(fmt.Sprintf("%+v is down for its expiry", b), b.State == model.Down && strings.Contains(b.Reason, "expired"), true)
		})
		t.Logf("down after %s", time.Since(since).Round(100*time.Millisecond))
		c.waitInUse(c.agent, sound.Backend())
	}

	time.Sleep(time.Until(expiry))
	waitDown(expiry)

	t.Log("it is renewed in place, and then replaced by one that has expired")
	victim.CertifyUntil(time.Now().Add(time.Hour))
	c.waitInUse(c.agent, c.Backends()...)
	waitDown(victim.CertifyUntil(time.Now().Add(-time.Minute)))
}

func TestNewNodeWhileAllAreUnready(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	kubeconfig, load := c.Kubeconfig(c.Servers[0].Backend()), c.load()
	c.StoreUndecryptableSecret()
	for _, s := range c.Servers {
		s.APIServer.Kill()
		s.APIServer.Start()
	}
	for _, s := range c.Servers {
		s.APIServer.WaitUntil("failing informer-sync", func() error {
			err := s.Ready()
			return equal(fmt.Sprint(err), err != nil && strings.Contains(err.Error(), "[-]informer-sync"), true)
		})
	}

	c.agent = c.worker.StartAgent(lab.AgentOptions{Kubeconfig: kubeconfig})

	c.agent.WaitReady()
	c.waitLeadsTo(c.Service(), c.Backends()...)
	c.waitWarning(c.agent, "all-unready", "no apiserver is ready")
	load.Informers = 0
	c.StartClient(c.worker, load).WaitWorking()
	c.must(c.noResets())
}

func TestEtcdOnIPv6(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{NoEtcdFailover: true, Families: []lab.Family{lab.IPv6}})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	victim := c.Followers()[0]

	victim.RemoveMember()

	c.agent.WaitState(model.Removed, victim.Backend())
}

func TestEtcdNeverAnswers(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	options := c.Servers[0].HeartbeatOptions()
	right := options.Config
	options.Config = configOf("etcd: {endpoint: 'http://127.0.0.1:1'}")
	agent := c.Servers[0].StartAgent(options)
	agent.WaitReady()

	c.waitWarning(agent, "etcd-unseen", "connection refused")

	agent.SetConfig(right)
	c.waitNoWarnings(agent)
}

// stutter stands in for a node whose pods saturate the CPU: a process gets a moment,
// and then waits for much longer. It goes on until stop is called.
func stutter(t *testing.T, pid int) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*soon)
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			_ = syscall.Kill(pid, syscall.SIGSTOP)
			time.Sleep(600 * time.Millisecond)
			_ = syscall.Kill(pid, syscall.SIGCONT)
			time.Sleep(50 * time.Millisecond)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestSilentOnABusyNode(t *testing.T) {
	c := newClusterAlone(t, lab.ControlPlaneOptions{}) // the agent's moments must be its own
	c.startAgent(lab.AgentOptions{})
	victim := c.Followers()[0]
	clients := c.startClients(c.worker)
	c.ageWatches(clients)
	stuck := clients.On(victim)
	stop := stutter(t, c.agent.Pid())

	unplugged := victim.Unplug()

	c.waitMoved(clients, victim)
	stop()
	c.wantEvicted(clients, stuck, victim, model.Hard, unplugged)
	c.wantOnlyCutAnswers(clients)
}

func TestJunkLeases(t *testing.T) {
	c := newClusterAlone(t, lab.ControlPlaneOptions{Servers: 1}) // the writes would starve other clusters
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	before, leases := len(c.agent.Log()), c.Admin().CoordinationV1().Leases(lab.Namespace)

	for i := 2000; i > 0; i-- {
		junk := metav1.ObjectMeta{Name: fmt.Sprintf("junk-%04d", i), Labels: map[string]string{"apivip.io/heartbeat": "v1"}}
		_, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: junk}, metav1.CreateOptions{})
		c.must(err)
	}

	c.waitWarning(c.agent, "source-heartbeats", "junk-")
	c.agent.WaitHeartbeats(c.Backends()...)
	if logged := len(c.agent.Log()) - before; logged > 20<<10 {
		t.Errorf("it logged %d bytes", logged)
	} else {
		t.Logf("it logged %d bytes", logged)
	}
}

// Its agent cannot write the bad news, and a worker that believed its heartbeat would probe it only now and then.
func TestCutOffFromItsPeers(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.beside = c.StartHeartbeats()
	c.startAgent(lab.AgentOptions{})
	c.agent.WaitHeartbeats(c.Backends()...)
	victim := c.Followers()[0]
	clients := c.startOn(victim)

	victim.CutOffFromPeers()

	c.waitRescued(clients, victim)
}
