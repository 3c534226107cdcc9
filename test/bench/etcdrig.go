package main

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// etcdSetup is a way to connect the apiservers to etcd. Each needs a control plane of its own.
type etcdSetup string

const (
	withFailover etcdSetup = "apivip"      // kubeadm's, with an agent beside each apiserver
	allMembers   etcdSetup = "all-members" // each apiserver lists every member, as Kubespray's do
	ownMember    etcdSetup = "kubeadm"     // each lists only the member on its machine
)

// The ways by which a client reaches the apiserver that loses its member.
const (
	direct        = "direct"
	behindNginx   = "nginx"
	behindService = "kube-proxy"
	onVIP         = "VIP"
	// elsewhere is a direct client of another apiserver. Its gap is that of etcd's election, if there is one.
	elsewhere = "another apiserver"
)

const (
	homeWritesPerSecond = 50
	// An agent waits about this long before it goes home. The setups without one get the same time to redial.
	homeAfter = 5 * time.Second
)

// route has one client on each apiserver.
type route struct {
	name    string
	machine *lab.Machine
	address func(*lab.Server) netip.AddrPort
	clients map[*lab.Server]*lab.Client
}

// etcdRig is one setup's control plane and clients, which all its runs share.
type etcdRig struct {
	lab    *lab.Lab
	cp     *lab.ControlPlane
	agents []*lab.Agent // beside the servers, if the setup has any
	routes []route      // the first is the direct one
	turn   int
}

// memberRun is what one fault did, from its start until the apiserver was back on its own member.
type memberRun struct {
	seen       map[string]outcome // by route
	lasted     time.Duration      // until the repair began
	firstGap   time.Duration      // the direct client's longest until then
	failedOver bool
	goingHome  lab.ClientStats // of a client that began to write when the member was well again
}

func startEtcdRig(t lab.T, setup etcdSetup) *etcdRig {
	l := lab.New(t)
	cp := l.StartControlPlane(lab.ControlPlaneOptions{ExternalEtcd: setup == allMembers})
	cp.WaitListed(cp.Servers...) // kube-proxy knows of no others
	r := &etcdRig{lab: l, cp: cp}
	add := func(name string, m *lab.Machine, address func(*lab.Server) netip.AddrPort) {
		r.routes = append(r.routes, route{name, m, address, map[*lab.Server]*lab.Client{}})
	}
	always := func(address netip.AddrPort) func(*lab.Server) netip.AddrPort {
		return func(*lab.Server) netip.AddrPort { return address }
	}
	add(direct, l.NewMachine("laptop"), (*lab.Server).Backend)
	m := newWorker(l, nginx)
	add(behindNginx, m, always(m.StartNginx(lab.Loopback4, cp.Backends()).Address))
	m = newWorker(l, kubeProxy)
	add(behindService, m, always(m.StartKubeProxy(cp.Servers[0]).Address))
	if setup == withFailover {
		r.agents = cp.StartHeartbeats()
		m = newWorker(l, apivip)
		m.StartAgent(lab.AgentOptions{Kubeconfig: cp.Kubeconfig(cp.Servers[0].Backend())}).WaitHeartbeats(cp.Backends()...)
		add(onVIP, m, always(cp.Service()))
	}
	for _, s := range cp.Servers {
		r.pin(s)
	}
	time.Sleep(settle)
	return r
}

// pin gives each route a client on the server, in place of any that has left it, and reports whether it started one.
func (r *etcdRig) pin(s *lab.Server) (started bool) {
	for _, route := range r.routes {
		old := route.clients[s]
		if old != nil && old.Stats().Server == s.Name {
			continue
		}
		route.clients[s], started = r.cp.StartClients(route.machine, lab.ClientOptions{
			Kubeconfig: r.cp.Kubeconfig(route.address(s)), GetsPerSecond: 10, WritesPerSecond: 5, PrivateWrites: true,
			Informers: 2, Timeout: requestTimeout, Lifetime: 6 * time.Hour,
		}, 1, s)[0], true
		if old != nil {
			old.Close()
		}
	}
	return started
}

// run takes the servers in turn, because an agent waits longer to go home to a member that fails again soon.
func (r *etcdRig) run(f memberFault, asLeader bool) (result memberRun) {
	cp, turn := r.cp, r.turn%len(r.cp.Servers)
	r.turn++
	victim, spared := cp.Servers[turn], cp.Servers[(turn+2)%len(cp.Servers)]
	if asLeader {
		cp.MoveLeader(victim)
	} else if cp.Leader() == victim {
		cp.MoveLeader(spared)
	}
	for _, agent := range r.agents {
		agent.WaitEtcdState(model.EtcdHome)
	}
	if r.pin(victim) {
		time.Sleep(settle)
	}
	clients := map[string]*lab.Client{elsewhere: r.routes[0].clients[spared]}
	for _, route := range r.routes {
		clients[route.name] = route.clients[victim]
	}
	r.waitForAnswers(clients)
	for _, client := range clients {
		client.Reset()
	}

	struck := f.inject(cp, victim)
	time.Sleep(time.Until(struck.Add(f.lasts)))
	result.lasted, result.firstGap = time.Since(struck), clients[direct].Stats().LongestGap
	result.failedOver = r.agents != nil && r.agents[turn].EtcdState().State == model.EtcdAway
	f.repair(victim)
	victim.WaitMember()

	if r.agents == nil {
		time.Sleep(homeAfter)
	} else {
		writer := cp.StartClient(r.routes[0].machine, lab.ClientOptions{
			Kubeconfig: cp.Kubeconfig(victim.Backend()), GetsPerSecond: 1, WritesPerSecond: homeWritesPerSecond, PrivateWrites: true,
		})
		r.agents[turn].WaitEtcdState(model.EtcdHome)
		r.waitForAnswers(map[string]*lab.Client{"the writer": writer})
		result.goingHome = writer.Stats()
		writer.Close()
	}
	r.waitForAnswers(clients)
	result.seen = map[string]outcome{}
	for name, client := range clients {
		result.seen[name] = outcomeOf(lab.Clients{client})
	}
	return result
}

// waitForAnswers waits until each client has another GET and another write done.
// A client sends one of each at a time, so any that hung have then been counted.
func (r *etcdRig) waitForAnswers(clients map[string]*lab.Client) {
	before := map[string]lab.ClientStats{}
	for name, client := range clients {
		before[name] = client.Stats()
	}
	for name, client := range clients {
		client.WaitUntil("reading and writing", func() error {
			if now := client.Stats(); now.Gets == before[name].Gets || now.Writes == before[name].Writes {
				return fmt.Errorf("%s has seen %v", name, now)
			}
			return nil
		})
	}
}
