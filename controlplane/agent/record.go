package agent

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/record"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	ownNodeEvery = 10 * time.Minute
	// Changes come in bursts, and one write should do for each.
	recordSettles = 250 * time.Millisecond
	// Nothing tells of a client that is not protected, or of a drain's last connection.
	lookEvery, lookInDrain = time.Minute, time.Second / 2
)

// recording keeps this node's record true.
type recording struct {
	agent   *agent
	changed wakeup
	owner   atomic.Pointer[types.UID] // nil until the Node has been seen

	answered map[string]model.Move // in the latest record that keep has taken
}

// followOwnNode reads the Node now and then, for its zone and to own the record. A machine need not have one.
func (r *recording) followOwnNode(ctx context.Context) {
	a := r.agent
	client.Repeat(ctx, ownNodeEvery, client.Backoff(time.Second, ownNodeEvery), func() error {
		var node corev1.Node
		err := a.inTurn(ctx, func(ctx context.Context, api *client.Client) error {
			return api.Get().AbsPath(client.NodesPath, a.NodeName).Param("resourceVersion", "0").
				Timeout(client.RequestTimeout).MaxRetries(0).Do(ctx).Into(&node)
		})
		switch {
		case err == nil:
			a.send(model.Zoned{Zone: node.Labels[corev1.LabelTopologyZone]})
			r.owner.Store(new(node.UID))
			r.changed.notify()
		case apierrors.IsNotFound(err):
			a.send(model.Zoned{})
			r.owner.Store(nil)
		}
		return err
	})
}

func (r *recording) keep(ctx context.Context) {
	var (
		written model.Record
		ownedBy types.UID
		renewAt time.Time
		backoff = client.Backoff(time.Second, model.RecordPeriod(0))
	)
	for retry, pause := backoff, lookEvery; ctx.Err() == nil; {
		r.changed.wait(ctx, pause)
		sleep(ctx, recordSettles)
		owner, nodes := r.owner.Load(), r.agent.latest.Load().Memory.Nodes
		if owner == nil {
			pause = lookEvery
			continue
		}
		now := r.take()
		if pause = lookAgainAfter(now); sameNews(now, written) && *owner == ownedBy && time.Now().Add(pause).Before(renewAt) {
			continue
		}
		if now.Leftovers == nil { // an operator is waiting for those, and only one node has them
			sleep(ctx, rand.N(model.RecordDelay(nodes)+1))
		}
		if now, err := r.write(ctx, *owner); err != nil {
			renewAt, pause = time.Time{}, retry.Step() // as it may have been written all the same
		} else {
			written, ownedBy, renewAt, retry = now, *owner, time.Now().Add(model.RecordPeriod(nodes)), backoff
		}
	}
}

func (r *recording) write(ctx context.Context, owner types.UID) (written model.Record, err error) {
	a := r.agent
	err = a.inTurn(ctx, func(ctx context.Context, api *client.Client) error {
		written = r.take()
		return record.Write(ctx, api, a.NodeName, owner, written)
	})
	// Any other failure is the apiservers', of which there are warnings enough.
	switch {
	case err == nil:
		a.warnings.Warn(problem.RecordUnwritten, nil)
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
		a.warnings.Warn(problem.RecordUnwritten, fmt.Errorf("cannot write this node's record, which `status --cluster` and `drain --wait` read: %w", err))
	}
	return written, err
}

// lookAgainAfter slackens as a drain grows old, for one may last for days.
func lookAgainAfter(r model.Record) time.Duration {
	pause := lookEvery
	for _, move := range r.Moves {
		pause = min(pause, max(lookInDrain, time.Since(move.Since)/100))
	}
	return pause
}

// sameNews goes by the warnings' codes, as a message may change without end.
func sameNews(a, b model.Record) bool {
	sameCodes := slices.EqualFunc(a.Warnings, b.Warnings, func(a, b model.Warning) bool { return a.Code == b.Code })
	a.Warnings, b.Warnings = nil, nil
	return sameCodes && reflect.DeepEqual(a, b)
}

func (r *recording) take() model.Record {
	a := r.agent
	plan, drained := a.latest.Load(), map[string][]model.Backend{}
	for _, b := range plan.Backends {
		if b.Drain.On() {
			drained[b.Node] = append(drained[b.Node], b)
		}
		if b.Drain.Request != r.answered[b.Node].Request {
			a.census.expire() // it may be from before the request
		}
	}
	report := a.report()
	now := model.Record{
		Version: report.Version, Mode: report.Mode, Ready: report.Ready, Reason: report.Reason,
		Servers: map[string]model.State{}, Moves: map[string]model.Move{}, Unprotected: unprotectedOf(report.Bypassing),
	}
	for _, w := range report.Warnings[:min(len(report.Warnings), model.MaxRecordItems)] {
		now.Warnings = append(now.Warnings, model.Warning{Code: w.Code, Message: fmt.Sprintf("%.500s", w.Message), Remedy: w.Remedy})
	}
	for _, server := range status.Leading(plan.Backends) {
		if server.Node != "" || server.State != model.Standby {
			now.Servers[cmp.Or(server.Node, server.Address.String())] = server.State
		}
	}
	for server, backends := range drained {
		move := moveOf(backends, plan, report, a.wallTime(backends[0].Drain.Since))
		move.Done = move.Done && a.census.complete()
		now.Moves[server] = move
		if leftovers := r.leftoversOf(backends, plan); leftovers != nil {
			now.Leftovers = leftovers
		}
	}
	r.answered = now.Moves
	return now
}

// moveOf says how far this node has come in leaving the server that has these backends. The
// report must be newer than the plan.
func moveOf(backends []model.Backend, plan *model.Plan, report status.Report, since time.Time) model.Move {
	drain, own := backends[0].Drain, sockets.OwnPeers()
	move := model.Move{Since: since, Request: drain.Request, Done: !drain.Unmatched}
	for _, b := range backends {
		connected := slices.ContainsFunc(report.Backends, func(o status.Backend) bool { return o.Address == b.Address && o.Connections > 0 })
		dialled := slices.ContainsFunc(report.VIPs, func(v status.VIP) bool { return slices.Contains(v.Backends, b.Address) })
		// An eviction enters the history, with its count of interrupted connections, only at its end.
		evicting := slices.ContainsFunc(plan.Paced, func(e model.Eviction) bool { return e.Backend == b.Address })
		move.Done = move.Done && !connected && !dialled && !evicting
		move.Own += own[b.Address]
		for _, e := range report.Evictions {
			if e.Backend == b.Address && !e.Time.Before(since) {
				move.Interrupted += e.Interrupted
			}
		}
	}
	return move
}

// leftoversOf counts the connections to a server if it is this machine's, and is nil otherwise.
func (r *recording) leftoversOf(backends []model.Backend, plan *model.Plan) map[netip.Addr]int {
	var ports []uint16
	here, state := false, status.Leading(backends)[0].State
	for _, b := range backends {
		here = here || b.Node == r.agent.NodeName || b.Address == plan.Heartbeat.Report.Address
		if b.State == state {
			ports = append(ports, b.Address.Port())
		}
	}
	if !here {
		return nil
	}
	leftovers, _ := sockets.ClientsOf(ports) // with no count, the command needs every Node's own record
	return leftovers
}

func unprotectedOf(bypassers []status.Bypasser) (all []model.Unprotected) {
	for _, b := range bypassers {
		all = append(all, model.Unprotected{Command: b.Command, Reason: b.Reason, Remedy: b.Remedy})
	}
	// Those with a remedy come first, and so are kept.
	slices.SortFunc(all, func(a, b model.Unprotected) int {
		return cmp.Or(cmp.Compare(b.Remedy, a.Remedy), cmp.Compare(a.Command, b.Command), cmp.Compare(a.Reason, b.Reason))
	})
	all = slices.Compact(all)
	return all[:min(len(all), model.MaxRecordItems)]
}
