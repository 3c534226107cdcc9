package chores

import (
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A state that lasts less than this is only on the way to another.
const newsSettles = time.Second

// announcing has an Event left for each change of a server's state that this agent sees.
// A state that it finds at its start is no news.
type announcing struct {
	told     map[string]model.State // by Node
	toldAway bool                   // the latest Event about this machine's etcd says that the apiserver has left its member
	changed  bool
	settled  model.Instant // zero unless a change is settling
	retryAt  model.Instant // zero unless an Event is missing
	retry    backoff
}

func (n *announcing) take(a *agenda, event model.Event) {
	e, ok := event.(model.Announced)
	if !ok {
		return
	}
	task := end[model.Announce](a)
	if task.Etcd.State != "" && len(e.Failed) == 0 {
		n.toldAway = task.Etcd.Borrowing()
	}
	for _, server := range task.Servers {
		if !slices.Contains(e.Failed, server.Node) {
			n.told[server.Node] = server.State
		}
	}
	if len(e.Failed) > 0 {
		n.retryAt = a.now.Add(n.retry.next(time.Second, time.Minute))
	} else {
		n.retry.reset()
	}
}

func (n *announcing) plan(a *agenda, plan *model.Plan) {
	n.changed = n.changed || a.serversChanged || plan.Etcd.Status.State != a.last.Etcd.Status.State
	if running[model.Announce](a) {
		return
	}
	if n.settled != 0 && a.reached(n.settled) {
		n.settled = 0
		news := model.Announce{Servers: n.compare(plan.Backends)}
		if etcd := plan.Etcd.Status; etcd.State == model.EtcdAway && !n.toldAway || etcd.State == model.EtcdHome && n.toldAway {
			news.Etcd = etcd
		}
		// With no news, the job still has to run after a failure, to clear its warning.
		if len(news.Servers) > 0 || news.Etcd.State != "" || n.retry.pause > 0 {
			start(a, news)
			return
		}
	}
	if n.settled == 0 && (n.changed || n.retryAt != 0 && a.roughlyReached(n.retryAt)) {
		n.changed, n.retryAt, n.settled = false, 0, a.now.Add(newsSettles)
		a.wakeAt(n.settled)
	}
}

// compare returns the servers whose state is news. It notes those that it sees for the first time,
// and forgets those that have gone.
func (n *announcing) compare(backends []model.Backend) (news []model.Backend) {
	told := map[string]model.State{}
	for _, server := range leading(backends) {
		last := n.told[server.Node]
		told[server.Node] = last
		switch {
		case server.Node == "" || server.State == model.Standby:
		case last == "":
			told[server.Node] = server.State
		case last != server.State:
			news = append(news, server)
		}
	}
	n.told = told
	return news
}

// leading returns for each server the backend that gives it its state.
func leading(backends []model.Backend) (servers []model.Backend) {
	for _, b := range backends {
		i := slices.IndexFunc(servers, func(server model.Backend) bool { return b.Node != "" && server.Node == b.Node })
		if i < 0 {
			servers = append(servers, b)
		} else if model.CompareStates(b.State, servers[i].State) < 0 {
			servers[i] = b
		}
	}
	return servers
}
