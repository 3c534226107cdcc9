package scenario_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// apivip is installed on a healthy cluster behind a load balancer. A webhook holds each write of
// the kubelets for 4 s, while their watches get an event every 2 s. kube-proxy is never silent.
func TestAnInstallFailsNoSlowWrite(t *testing.T) {
	const kubelets = 20
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, SANs: []string{lab.Floating.Addr().String()}})
	front := c.NewMachine("balancer")
	c.Float(front)
	haproxy := front.StartHAProxy(lab.Floating, c.Backends(), lab.HAProxyStock)
	conf := c.configureKubelet(c.worker, kubeletConf, lab.Floating.String())
	webhook := c.StartWebhook()
	slow := c.StartClientAs("kubelet", c.worker, lab.ClientOptions{Kubeconfig: conf, Informers: 1, LikeKubelet: true, Hold: 4 * time.Second, Copies: kubelets})
	busy := c.startAs("kube-proxy", c.worker, conf)
	c.Eventually(soon, func() error { return equal("the webhook holds writes", webhook.Held() >= kubelets/4, true) })
	slow.Reset()
	busy.Reset()

	t.Log("with no heartbeats nothing is cut")
	c.startAgent(lab.AgentOptions{})
	c.waitUnprotected(c.agent, soon, "kubelet early!", "kube-proxy early!")
	c.waitEndpoints(c.agent, lab.Floating.String()+" adopted")
	c.Consistently(5*time.Second, func() error { return equal("redials", slow.Stats().Dials+busy.Stats().Dials, 0) })

	t.Log("with them the kubelets move, between their writes")
	reporters := c.StartHeartbeats()
	c.waitUnprotected(c.agent, 6*soon, "kube-proxy early!")
	c.must(equal("every kubelet has dialled again", c.wantUnharmed(lab.Clients{slow}).Dials >= kubelets, true))
	c.must(equal("kube-proxy's redials", c.wantUnharmed(lab.Clients{busy}).Dials, 0))
	slow.Close()

	t.Log("kube-proxy moves when the balancer stops answering")
	reporters[0].Stop() // or its silence behind the frozen balancer might get it moved first
	haproxy.Freeze()
	c.Eventually(soon, func() error {
		return equal("the agent has moved it", strings.Contains(c.agent.Log(), "off a load balancer that has stopped answering"), true)
	})
	c.waitSteered(busy)
	haproxy.Thaw()
	reporters[0].Start()

	t.Log("one that dialled while no agent ran moves in a drain, as it may be on that server")
	c.agent.Stop()
	c.Eventually(soon, func() error {
		return equal("a dial passes through", c.worker.Dial(lab.Floating, 1)[0].Peer, lab.Floating)
	})
	late := c.startAs("kube-proxy", c.worker, conf)
	c.agent.Start()
	c.agent.WaitHeartbeats(c.Backends()...)
	c.waitUnprotected(c.agent, soon, "kube-proxy early!")
	c.annotateNode(c.Servers[0].Name, model.DrainAnnotation, "true")
	c.Eventually(soon, func() error {
		seen := late.Stats()
		return errors.Join(equal("it is steered", slices.Contains(c.Backends(), seen.Peer), true), equal("its server", seen.Server, c.Servers[1].Name))
	})
}
