package chores

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const readNodeEvery = 10 * time.Minute

// ownNode reads this machine's Node now and then, for its zone and to own the record.
type ownNode struct {
	uid   string // empty while there is no Node, and a machine need not have one
	due   model.Instant
	retry backoff
}

func (n *ownNode) take(a *agenda, event model.Event) {
	e, ok := event.(model.NodeRead)
	if !ok {
		return
	}
	end[model.ReadNode](a)
	if !e.Failed {
		n.uid = e.UID
		a.tell(model.Zoned{Zone: e.Zone})
	}
	if e.UID == "" {
		n.due = a.now.Add(n.retry.next(time.Second, readNodeEvery))
		return
	}
	n.retry.reset()
	n.due = a.now.Add(readNodeEvery)
}

func (n *ownNode) plan(a *agenda, _ *model.Plan) {
	if !running[model.ReadNode](a) && a.roughlyReached(n.due) && a.takeSlot() {
		start(a, model.ReadNode{})
	}
}
