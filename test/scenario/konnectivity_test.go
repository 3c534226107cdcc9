package scenario_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// syncInterval is a quarter of the default. It sets how soon an agent dials again,
// and not how many dials it needs.
const syncInterval = 250 * time.Millisecond

// tunnel is a Konnectivity agent, and how many dials it had made at a mark.
type tunnel struct {
	*lab.KonnectivityAgent
	mark int
}

func distinct(names []string) int { return len(slices.Compact(slices.Sorted(slices.Values(names)))) }

// dialsToHold waits until the agent has reached so many servers in all, and
// returns how many dials after the mark that took.
func (c *cluster) dialsToHold(agent *tunnel, servers int) int {
	c.t.Helper()
	c.Eventually(2*soon, func() error { return equal("servers reached", distinct(agent.Answers()), servers) })
	answers, dials := agent.Answers(), 0
	for distinct(answers[:dials]) < servers {
		dials++
	}
	return dials - agent.mark
}

func TestKonnectivityGrowsFromTwoServersToSix(t *testing.T) {
	const agentsEach = 7
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	service := c.NewService("kube-system", "konnectivity", lab.KonnectivityPort, lab.KonnectivityPort)
	konnectivity := c.NewKonnectivity(service.Address)
	var (
		servers   []*lab.KonnectivityServer
		endpoints []netip.AddrPort
		started   int
	)
	growTo := func(count int) {
		for len(servers) < count {
			started++
			server := konnectivity.StartServer(fmt.Sprint("server-", started), count)
			servers, endpoints = append(servers, server), append(endpoints, server.Address)
		}
	}
	proxied := c.NewMachine("proxied")
	publish := func() {
		service.SetEndpoints(endpoints...)
		c.waitLeadsTo(service.Address, endpoints...)
		c.Eventually(soon, func() error {
			rules := proxied.Run("nft", "list", "table", family.NFT(), "kube-proxy")
			return equal("kube-proxy has them", strings.Contains(rules, fmt.Sprint("numgen random mod ", len(endpoints))), true)
		})
	}
	growTo(2)
	proxied.StartKubeProxy(c.Servers[0])
	c.startAgent(lab.AgentOptions{
		Config: configOf(fmt.Sprintf("extraVIPs: [{address: %q, service: kube-system/konnectivity, check: tcp}]", service.Address)),
	})
	logged := servers[0].Log()
	unprobed := servers[0].Accepted()
	publish()

	t.Log("probes leave nothing in a server's log")
	c.Eventually(soon, func() error { return equal("it was probed twice", servers[0].Accepted() >= unprobed+2, true) })
	c.must(equal("its log", servers[0].Log(), logged))

	start := func(on *lab.Machine, flags ...string) *tunnel {
		return &tunnel{KonnectivityAgent: konnectivity.StartAgent(on, append(flags, "--sync-interval="+syncInterval.String())...)}
	}
	var behindVIP, behindProxy []*tunnel
	for range agentsEach {
		behindVIP = append(behindVIP, start(c.worker, "--sync-forever"))
		behindProxy = append(behindProxy, start(proxied, "--sync-forever"))
	}
	stock := start(c.worker)
	all := slices.Concat(behindVIP, behindProxy, []*tunnel{stock})
	for _, agent := range all {
		c.dialsToHold(agent, 2)
	}

	t.Log("four servers join, and the first two go on saying that there are two")
	growTo(6)
	// The agents stand still meanwhile, so that no dial goes uncounted.
	for _, agent := range all {
		agent.Freeze()
	}
	publish()
	for _, agent := range all {
		agent.mark = agent.Dials()
		agent.Thaw()
	}

	t.Log("with --sync-forever, the next six dials reach all six")
	for _, agent := range behindVIP {
		c.Eventually(soon, func() error { return equal("six more answers", len(agent.Answers()) >= agent.mark+6, true) })
		if six := agent.Answers()[agent.mark:][:6]; distinct(six) != 6 {
			t.Errorf("%s reached %v", agent, six)
		}
	}
	needed := func(agents []*tunnel) (dials []int) {
		for _, agent := range agents {
			dials = append(dials, c.dialsToHold(agent, 6))
			c.Eventually(soon, func() error { return equal("answers, one to each dial", len(agent.Answers()), agent.Dials()) })
			agent.Kill()
		}
		return slices.Sorted(slices.Values(dials))
	}
	ours, theirs := needed(behindVIP), needed(behindProxy)
	t.Logf("dials until an agent held all six: apivip %v, kube-proxy %v", ours, theirs)
	// Chance alone fails this once in two million runs.
	c.must(equal("some agent behind kube-proxy needed more than six", slices.Max(theirs) > 6, true))

	t.Log("without it, an agent that has heard of two servers does not dial at all")
	c.Consistently(4*syncInterval, func() error { return equal("its dials", stock.Dials(), stock.mark) })

	t.Log("until the roll takes one of its own, and a new one tells it of six")
	servers[0].Kill()
	servers, endpoints = servers[1:], endpoints[1:]
	growTo(6)
	publish()
	c.dialsToHold(stock, 7)
}
