package failover

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const tick = 10 * time.Millisecond

var endpoint = netip.MustParseAddrPort("127.0.0.1:2379")

// etcd is a stand-in for one member. Member 0 is the local one.
type etcd struct {
	model.EtcdMember
	cluster model.EtcdID
	list    []int        // the members that it lists
	result  model.Result // if it is Hung, a question is answered as soon as that changes
	latency time.Duration
}

// world plays the kernel, etcd and an apiserver that has one connection to etcd.
type world struct {
	*testing.T
	View
	Orders
	failover *Failover
	etcds    []*etcd
	process  model.APIServerProcess

	connected int  // the member that the apiserver is connected to, or -1
	busy      bool // a write is always open on that connection
	idleTries int
	cuts      []int // the members whose connection was cut with no regard to open writes
}

func newWorld(t *testing.T, size int) *world {
	t.Helper()
	w := &world{T: t, failover: New(time.Unix(0, 0), model.EtcdRoute{}, false)}
	w.View = View{Now: model.Instant(time.Second), Settings: model.Settings{Mode: model.Evict, EtcdFailover: true}, HangCounts: 15 * time.Second}
	w.process = model.APIServerProcess{PID: 7, Started: 70, Endpoint: endpoint, Name: "127.0.0.1"}
	for i := range size {
		entry := model.EtcdMember{ID: model.EtcdID(10 + i), Name: fmt.Sprint("cp-", i), Host: fmt.Sprintf("192.0.2.%d:2379", i+1)}
		w.etcds = append(w.etcds, &etcd{EtcdMember: entry, cluster: 1, result: model.Passed, list: []int{0, 1, 2, 3, 4}[:size]})
	}
	w.run(3 * time.Second)
	return w
}

func (w *world) indexOf(host string) int {
	if host == endpoint.String() {
		return 0
	}
	return slices.IndexFunc(w.etcds, func(e *etcd) bool { return e.Host == host })
}

func (w *world) set(result model.Result, members ...int) {
	for _, i := range members {
		w.etcds[i].result = result
	}
}

func (w *world) run(d time.Duration) {
	for end := w.Now.Add(d); w.Now < end; w.Now = w.Now.Add(tick) {
		w.redial()
		w.Orders = w.failover.Step(w.View)
		for _, job := range w.Jobs {
			if answer := w.do(job.Task); answer != nil {
				w.failover.Take(w.Now, 0, answer)
			}
		}
	}
}

func (w *world) redial() {
	refuses := func(i int) bool { return w.etcds[i].result == model.Refused }
	if w.connected >= 0 && !refuses(w.connected) {
		return
	}
	w.connected = 0
	if r := w.Route; r.Started == w.process.Started && r.Usable && (r.Away || refuses(0)) {
		w.connected = w.indexOf(r.Peer.String())
	}
	if refuses(w.connected) {
		w.connected = -1
	}
}

func (w *world) do(task model.Task) model.Event {
	switch task := task.(type) {
	case model.FindAPIServer:
		return model.APIServerFound{Process: w.process, Connected: w.connected == 0 || task.Known.Is(w.process)}
	case model.CutEtcd:
		if task.IdleOnly && w.busy {
			w.idleTries++
			return model.EtcdCut{}
		}
		if slices.ContainsFunc(task.Members, func(a netip.AddrPort) bool { return w.indexOf(a.String()) == w.connected }) {
			if !task.IdleOnly {
				w.cuts = append(w.cuts, w.connected)
			}
			w.connected = -1
		}
		return model.EtcdCut{Done: true}
	case model.AskMember:
		return w.answer(task)
	}
	panic(task)
}

func (w *world) answer(order model.AskMember) model.Event {
	e, waited := w.etcds[w.indexOf(order.Host)], w.Now.Sub(order.Began)
	switch {
	case waited >= order.Timeout:
		return model.MemberAnswered{Order: order, Result: model.Hung}
	case e.result == model.Hung || waited < e.latency:
		return nil
	}
	answer := model.MemberAnswered{Order: order, Result: e.result, Address: netip.MustParseAddrPort(order.Host), Cluster: e.cluster, Member: e.ID}
	for _, i := range e.list {
		answer.Members = append(answer.Members, w.etcds[i].EtcdMember)
	}
	return answer
}

// restart replaces the agent.
func (w *world) restart(recent bool) { w.failover = New(time.Unix(100, 0), w.Route, recent) }

// want checks the state, the member that the apiserver uses, and all forced cuts so far.
func (w *world) want(state model.EtcdState, connected int, cuts ...int) {
	w.Helper()
	if w.Status.State != state || w.connected != connected || !slices.Equal(w.cuts, cuts) {
		w.Fatalf("got %s on member %d with cuts %v (%s), want %s on member %d with cuts %v", w.Status.State, w.connected, w.cuts, w.Status.Reason, state, connected, cuts)
	}
}
