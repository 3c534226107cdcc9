package scenario_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// startStreams runs kubectl with each verb, over both protocols.
func (c *cluster) startStreams(pod string, verbs ...string) (streams []*lab.Stream) {
	c.t.Helper()
	for _, verb := range verbs {
		for _, protocol := range []lab.StreamProtocol{lab.SPDY, lab.WebSocket} {
			streams = append(streams, c.worker.StartStream(c.Kubeconfig(c.Service()), verb, pod, protocol))
		}
	}
	c.wantEchoes(streams)
	return streams
}

func (c *cluster) wantEchoes(streams []*lab.Stream) {
	c.t.Helper()
	for _, s := range streams {
		s.Type(1)
		c.must(s.Echoed())
	}
}

// drainAllBut with drained set leaves new dials only one server.
func (c *cluster) drainAllBut(kept *lab.Server, drained bool) {
	c.t.Helper()
	for _, s := range c.Servers {
		if s != kept {
			c.annotateNode(s.Name, model.DrainAnnotation, strconv.FormatBool(drained))
		}
	}
	if drained {
		c.waitInUse(c.agent, kept.Backend())
	} else {
		c.waitInUse(c.agent, c.Backends()...)
	}
}

func (c *cluster) waitEnded(streams []*lab.Stream, within time.Duration) {
	c.t.Helper()
	for _, s := range streams {
		c.Eventually(within, func() error { return equal("the "+s.String()+" goes on", s.Running(), false) })
	}
}

func TestStreamsOutliveAFaultThatPasses(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	victim := c.Followers()[0]
	c.drainAllBut(victim, true)
	streams := c.startStreams(c.StartEchoPod(), "exec", "attach", "port-forward")
	clients := c.StartClients(c.worker, c.load(), 1, victim)
	c.drainAllBut(victim, false)

	t.Log("it is silent for 15 s, while users type and paste; client-go's other connections move")
	unplugged := victim.Unplug()
	for _, s := range streams {
		s.Type(1)
		s.Type(4000)
	}
	c.waitMoved(clients, victim)
	time.Sleep(time.Until(unplugged.Add(15 * time.Second)))
	victim.Plug()
	c.wantEchoes(streams)
	c.waitInUse(c.agent, c.Backends()...)

	t.Log("it is frozen until it has been evicted")
	evictions := len(c.agent.Status().Evictions)
	victim.APIServer.Freeze()
	c.Eventually(soon, func() error { return equal("a further eviction", len(c.agent.Status().Evictions) > evictions, true) })
	victim.APIServer.Thaw()
	c.wantEchoes(streams)
	c.waitInUse(c.agent, c.Backends()...)

	t.Log("it stays silent")
	unplugged = victim.Unplug()
	c.waitEnded(streams, 45*time.Second) // a client of WebSocket gives up by itself after 61 s
	t.Logf("the streams ended after %s", time.Since(unplugged).Round(100*time.Millisecond))
}

func TestStreamsOutliveAnInstallButNotARemoval(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, NoEtcdFailover: true})
	victim := c.Followers()[0]
	c.worker.Translate(c.Service(), victim.Backend())
	streams := c.startStreams(c.StartEchoPod(), "exec")
	watch := c.StartClientAs("kubectl", c.worker, lab.ClientOptions{Kubeconfig: c.Kubeconfig(c.Service()), Informers: 1, LikeKubelet: true})
	watch.WaitWorking()
	c.beside = c.StartHeartbeats()

	c.startAgent(lab.AgentOptions{Config: configOf("rebalance: {commands: [kubectl]}")})

	c.Eventually(4*soon, func() error {
		return equal("the move is over", strings.Contains(c.agent.Log(), "moved connections that were made before"), true)
	})
	c.wantEchoes(streams)

	victim.RemoveMember()
	c.agent.WaitState(model.Removed, victim.Backend())
	c.waitEnded(streams, 12*time.Second) // sooner than a fault that may pass would end them
}
