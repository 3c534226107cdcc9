package scenario_test

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/apivip/apivip/test/lab"
)

func TestRenumbered(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	c.startAgent(lab.AgentOptions{})
	clients := c.startClients(c.worker)
	dialers := []*lab.Dialer{c.worker.StartDialer(), c.worker.NewPod("pod").StartDialer()}
	for _, dialer := range dialers {
		c.wantSpread(dialer.DialWith(lab.DialOptions{To: c.Service(), Hold: true}), c.Backends()...)
	}

	t.Log("the address is away for a while, as when the network service restarts")
	address := netip.PrefixFrom(c.worker.Addr(family), [...]int{24, 64}[family])
	c.worker.Run("sh", "-ec", fmt.Sprintf("ip address delete %[1]s dev eth0; sleep 2; ip address add %[1]s dev eth0", address))
	clients.WaitWorking()
	c.Consistently(3*time.Second, func() error {
		return errors.Join(equal("the node's idle connection", dialers[0].Dials()[0].End, lab.Pending), equal("the pod's", dialers[1].Dials()[0].End, lab.Pending))
	})
	c.must(equal("redials", c.wantUnharmed(clients).Dials, 0))

	t.Log("it changes")
	clients.Reset()
	renumbered := c.worker.Renumber()

	// The clients would notice by themselves after 45 s, and the idle connections never would.
	for _, dialer := range dialers {
		c.Eventually(soon, func() error {
			return equal(dialer.String()+" is still connected", dialer.Dials()[0].End == lab.Pending, false)
		})
		t.Logf("%s read %s after %s", dialer, dialer.Dials()[0].End, dialer.Dials()[0].EndedAt.Sub(renumbered).Round(time.Millisecond))
	}
	clients.WaitWorking()
	t.Logf("client-go saw %s", clients.Stats())
	if family == lab.IPv4 { // IPv6 sockets are destroyed, after which informers list again
		c.wantOnlyCutAnswers(clients)
	}
	c.must(c.noResets())
}
