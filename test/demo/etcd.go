package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// loseMember is the first act. It needs a second control plane, because apivip's
// agents help every client of theirs, however it connects.
func loseMember(t lab.T, l *lab.Lab, cp *lab.ControlPlane, agents []*lab.Agent) {
	t.Logf("\nBooting three more for comparison, with no apivip ...")
	plainLab := lab.New(t)
	plain := plainLab.StartControlPlane(lab.ControlPlaneOptions{})
	for _, agent := range agents {
		agent.WaitEtcdState(model.EtcdHome)
	}
	cp.MoveLeader(cp.Servers[2])
	plain.MoveLeader(plain.Servers[2])
	ours, theirs := dialEach(l, cp), dialEach(plainLab, plain)
	t.Logf("\nOn a laptop, stock client-go processes dial each apiserver directly, and make 10 GETs a second.")
	t.Logf("%s is a client on that server, and %s is one that has had no answer for %v.", working, waiting, waitingAfter)
	t.Logf("An apiserver is %s on its own machine's etcd member, and %s on another's.", model.EtcdHome, model.EtcdAway)

	state := func(s *lab.Server) string { return string(agents[slices.Index(cp.Servers, s)].EtcdState().State) }
	line := &timeline{t: t, servers: cp.Servers, began: time.Now(), sides: []*side{
		{name: "with apivip", clients: ours, state: state},
		{name: "without", clients: theirs},
	}}
	victim := cp.Servers[0]
	line.open("1. An apiserver loses its own etcd member, which is the only one that kubeadm tells it about.")
	line.follow(2 * time.Second)
	victim.Etcd.Kill()
	plain.Servers[0].Etcd.Kill()
	line.announce("kill -9 etcd on " + victim.Name)
	line.follow(6 * time.Second)
	victim.Etcd.Start()
	plain.Servers[0].Etcd.Start()
	line.announce("start it again")
	line.followUntil(func() error {
		if now := state(victim); now != string(model.EtcdHome) {
			return fmt.Errorf("%s is %s", victim, now)
		}
		return nil
	})
	line.close()

	slices.Concat(ours, theirs).Close()
	for _, s := range plain.Servers {
		plain.Discard(s)
	}
}

// dialEach starts a client for each apiserver, which knows only that address.
func dialEach(l *lab.Lab, cp *lab.ControlPlane) (clients lab.Clients) {
	laptop := l.NewMachine("laptop")
	for _, s := range cp.Servers {
		clients = append(clients, cp.StartClient(laptop, lab.ClientOptions{Kubeconfig: cp.Kubeconfig(s.Backend())}))
	}
	clients.WaitWorking()
	return clients
}
