package kernel_test

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

// The wrapper that gives a process a container's PID namespace.
var container = []string{"unshare", "--pid", "--fork"}

// ownRules is one way for a pod to program netfilter, in one family.
type ownRules struct {
	*lab.Pod
	family lab.Family
	legacy bool
}

// add puts a rule for the VIP in a chain of the nat table, or of the filter table.
func (o ownRules) add(table, chain, match string, vip netip.Addr, nft, iptables string) {
	if o.legacy {
		flag := map[string]string{"daddr": "-d", "saddr": "-s", "saddr !=": "! -s"}[match]
		o.Run([]string{"iptables-legacy", "ip6tables-legacy"}[o.family],
			strings.Fields(fmt.Sprintf("-w -t %s -A %s -p tcp %s %s -j %s", table, strings.ToUpper(chain), flag, vip, iptables))...)
		return
	}
	o.Run("nft", fmt.Sprintf("add table %[1]s own; add chain %[1]s own %[2]s_ { type %[3]s hook %[2]s priority -100; }; "+
		"add rule %[1]s own %[2]s_ %[1]s %[4]s %[5]s meta l4proto tcp %[6]s", []string{"ip", "ip6"}[o.family], chain, table, match, vip, nft))
}

func TestAPodWithRulesOfItsOwnIsLeftAlone(t *testing.T) {
	r := newBareRig(t)
	r.placement = loader.Auto
	r.install()
	r.node.Translate(service4, r.v4[2])
	r.node.Translate(service6, r.v6[2])

	for _, legacy := range []bool{false, true} {
		for family, backends := range map[lab.Family][]netip.AddrPort{lab.IPv4: r.v4, lab.IPv6: r.v6} {
			t.Logf("%s, legacy iptables: %v", family, legacy)
			vip, before := lab.ServiceAddress(family), r.counts().Outcomes
			cluster, mesh, firewall := r.newPod("cluster"), r.newPod("mesh"), r.newPod("firewall")

			nested := cluster.StartEcho(cluster.AddrPort(family, 6443))
			ownRules{cluster, family, legacy}.add("nat", "output", "daddr", vip.Addr(), "dnat to "+nested.Address.String(), "DNAT --to "+nested.Address.String())
			r.wantOutcome(cluster.Dial(vip, 5), lab.OK)
			r.Eventually(soon, func() error { return equal("dials that reached the nested cluster", nested.Accepted(), 5) })

			// It exempts the Service address, and nothing listens where it sends the backends'.
			rules := ownRules{mesh, family, legacy}
			rules.add("nat", "output", "daddr", vip.Addr(), "return", "RETURN")
			rules.add("nat", "output", "daddr", backends[0].Addr(), "redirect to :15001", "REDIRECT --to-ports 15001")
			r.wantSpread(mesh.Dial(vip, 5), vip)

			ownRules{firewall, family, legacy}.add("filter", "input", "saddr !=", vip.Addr(), "drop", "DROP")
			r.wantSpread(firewall.Dial(vip, 5), vip)

			after := r.counts().Outcomes
			r.must(equal("left alone", after[maps.OwnNetfilter]-before[maps.OwnNetfilter], 15))
			r.must(equal("steered", after[maps.Steered], before[maps.Steered]))
			if family == lab.IPv4 {
				r.wantSpread(mesh.Dial(lab.Mapped(vip), 1), vip)
			}
			r.wantSpread(r.newPod("plain").StartDialerIn(container...).Dial(vip, 6), backends...)
		}
	}
}

// newPod hooks the pod's cgroup at once, as an agent would.
func (r *rig) newPod(name string) *lab.Pod {
	r.t.Helper()
	pod := r.node.NewPod(name)
	r.attach()
	return pod
}

// nestings are the wrappers that put a process in a network namespace inside its pod.
var nestings = map[string][]string{
	"a container":         append(container, "unshare", "--pid", "--net", "--fork"),
	"a network namespace": append(container, "sh", "-c", `unshare --net "$0"; exit`),
}

// linkInner routes the namespace of the pod's nested dialer through the pod.
func (r *rig) linkInner(pod *lab.Pod) {
	r.t.Helper()
	pod.Run("sh", "-ec", `
		ip link add inner type veth peer name eth0 netns $0
		ip address add 203.0.113.1/24 dev inner; ip address add 2001:db8:2::1/64 dev inner nodad; ip link set inner up
		nsenter --net=/proc/$0/ns/net sh -ec '
			ip address add 203.0.113.2/24 dev eth0; ip address add 2001:db8:2::2/64 dev eth0 nodad; ip link set eth0 up; ip link set lo up
			ip route add default via 203.0.113.1; ip -6 route add default via 2001:db8:2::1'`, r.dialerIn(pod))
}

func TestWhatIsNestedInAPodIsLeftAlone(t *testing.T) {
	for name, wrapper := range nestings {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			pod := r.node.NewPod("runner")
			dialer := pod.StartDialerIn(wrapper...)
			dialer.Dials()
			r.linkInner(pod)

			for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
				vip, nested := lab.ServiceAddress(family), pod.StartEcho(pod.AddrPort(family, 6443))
				ownRules{Pod: pod, family: family}.add("nat", "prerouting", "daddr", vip.Addr(), "dnat to "+nested.Address.String(), "")
				r.wantSpread(dialer.DialWith(lab.DialOptions{To: vip, Count: 5, Timeout: soon}), vip)
				r.Eventually(soon, func() error { return equal("dials that reached the nested cluster", nested.Accepted(), 5) })
			}
			r.must(equal("left alone", r.counts().Outcomes[maps.Nested], 10))
		})
	}
}

func TestAnEarlyConnectionThatIsNestedInAPodIsLeftAlone(t *testing.T) {
	for name, wrapper := range nestings {
		t.Run(name, func(t *testing.T) {
			r := newBareRig(t)
			r.node.Translate(service4, r.v4[0])
			runner, plain := r.node.NewPod("runner"), r.node.NewPod("plain")
			nested, ordinary := runner.StartDialerIn(wrapper...), plain.StartDialerIn(container...)
			nested.Dials()
			r.linkInner(runner)
			runner.Run("sysctl", "-w", "net.ipv4.ip_forward=1")
			runner.Run("nft", "add table ip own; add chain ip own out { type nat hook postrouting priority 100; }; add rule ip own out masquerade")
			for _, dialer := range []*lab.Dialer{nested, ordinary} {
				r.wantOutcome(dialer.DialWith(lab.DialOptions{To: service4, Hold: true, Timeout: soon}), lab.OK)
			}

			r.install()
			r.wantUnprotected(r.swept(), `dialer in a pod true: "nested" 1`)
		})
	}
}

// dialerIn returns the ID of the process itself, and not of a wrapper.
func (r *rig) dialerIn(pod *lab.Pod) string {
	r.t.Helper()
	pids, err := loader.Processes(pod.ProcessCgroup)
	r.must(err)
	for _, pid := range pids {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) == "dialer\n" {
			return fmt.Sprint(pid)
		}
	}
	r.t.Fatalf("%s has no dialer", pod)
	return ""
}

func TestEveryPodIsSteeredOnRequest(t *testing.T) {
	r := newRig(t)
	r.routeWith(model.Terms{EveryPod: true})
	pod := r.node.NewPod("pod")
	ownRules{Pod: pod}.add("filter", "output", "daddr", service4.Addr(), "drop", "")
	r.wantSpread(pod.StartDialerIn(append(container, container...)...).Dial(service4, 3), r.v4...)
}

// keepRenewing stands in for a running agent, without which dials to an address that works soon pass through.
func (r *rig) keepRenewing() {
	var renewing sync.WaitGroup
	r.t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		wait.UntilWithContext(r.t.Context(), func(context.Context) {
			if err := r.path.Renew(); err != nil {
				r.t.Error(err)
			}
		}, time.Second)
	})
}

func TestAPodThatMayOnlyDialTheServicePassesThrough(t *testing.T) {
	for _, verdict := range []string{"drop", "reject with tcp reset"} {
		for _, vip := range []netip.AddrPort{service4, service6} {
			t.Run(fmt.Sprint(verdict, " ", vip), func(t *testing.T) {
				r := newRig(t)
				backends := map[netip.AddrPort][]netip.AddrPort{service4: r.v4, service6: r.v6}[vip]
				r.keepRenewing()
				r.routeWith(model.Terms{Healthy: true, Works: true})
				r.node.Translate(vip, backends[0])
				strict, other := r.node.NewPod("strict"), r.node.NewPod("other")
				r.node.AllowOnlyServices(strict, verdict)
				r.wantSpread(other.Dial(vip, 3), backends...)

				dials := strict.StartDialer().DialWith(lab.DialOptions{To: vip, Count: 2, Timeout: 700 * time.Millisecond})
				r.must(equal("failed dials", len(dials.Failed()), 2))
				r.wantSpread(strict.Dial(vip, 10), vip)

				r.must(equal("passed through", r.counts().Outcomes[maps.SteeringFailed], 10))
				r.must(equal("a pod that has reached a backend is steered", other.Dial(vip, 1)[0].Peer != vip, true))
				r.wantSpread(r.node.Dial(vip, 3), backends...)
				blocked, err := r.pins.Maps().BlockedPods()
				r.must(err)
				r.must(equal("it is named", len(blocked) == 1 && blocked[0].Command == "dialer" && blocked[0].VIP == vip, true))

				later := r.node.NewPod("later")
				r.node.AllowOnlyServices(later, verdict)
				r.wantSpread(later.Dial(vip, 3), vip)

				t.Log("its own dials count for more than a failed one of the agent's")
				r.routeWith(model.Terms{Healthy: true})
				r.wantSpread(strict.Dial(vip, 3), vip)
			})
		}
	}
}

func TestAnOutageDoesNotCostAPodTheVIP(t *testing.T) {
	r := newRig(t)
	r.keepRenewing()
	dialer := r.node.NewPod("pod").StartDialer()
	for _, backend := range r.v4 {
		r.echoes[backend].Close()
	}

	t.Log("while the agent knows that the backends are down")
	r.wantOutcome(dialer.Dial(service4, 6), lab.Refused)

	t.Log("and where it did not, but nothing else serves the address: one dial tries that, if it is thought to work")
	for failures, works := range []bool{false, true} {
		r.routeWith(model.Terms{Healthy: true, Works: works})
		dialer.Dial(service4, 2)
		for _, backend := range r.v4 {
			r.listen(backend)
		}
		r.must(equal("failed dials", len(dialer.Dial(service4, 10).Failed()), failures))
		for _, backend := range r.v4 {
			r.echoes[backend].Close()
		}
	}
}

func TestDialsThatOneDeadBackendFailsDoNotCostAPodTheVIP(t *testing.T) {
	r := newRig(t)
	r.keepRenewing()
	r.node.Translate(service4, r.v4[2])
	dialer := r.node.NewPod("pod").StartDialer()
	serve := func(backends ...netip.AddrPort) {
		r.must(r.path.Apply([]model.Route{{VIP: service4, Node: backends, Pods: backends, Terms: model.Terms{Healthy: true, Works: true}}}))
	}
	serve(r.v4[0])
	r.node.PartitionPort(r.v4[0].Port(), r.server)
	dialer.DialWith(lab.DialOptions{To: service4, Count: 3, Concurrent: true, Background: true, Timeout: 2 * time.Second})
	r.Eventually(soon, func() error { return equal("steered", r.counts().Outcomes[maps.Steered], 3) })

	serve(r.v4[1])
	r.Eventually(soon, func() error { return equal("failed dials", len(dialer.Dials().Failed()), 3) })

	r.wantSpread(dialer.Dial(service4, 2), r.v4[1])
}
