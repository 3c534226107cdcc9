package agent

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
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
)

const (
	ownNodeEvery = 10 * time.Minute
	// Changes come in bursts, and one write should do for each.
	recordSettles = 250 * time.Millisecond
	// Nothing tells of a client that is not protected, or of a drain's last connection.
	lookEvery, lookInDrain = time.Minute, time.Second / 2
	// Of the warnings, and of the unprotected clients.
	maxListed = 16
)

// recording keeps this node's record true.
type recording struct {
	agent   *agent
	changed wakeup
	owner   atomic.Pointer[types.UID] // nil until the Node has been seen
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
		a.warnings.Warn("record-unwritten", nil, "")
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
		a.warnings.Warn("record-unwritten", fmt.Errorf("cannot write this node's record, which `status --cluster` and `drain --wait` read: %w", err), client.GrantRoles)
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
	plan, report := r.agent.latest.Load(), r.agent.report()
	now := model.Record{
		Version: report.Version, Mode: report.Mode, Ready: report.Ready, Reason: report.Reason,
		Servers: map[string]model.State{}, Unprotected: unprotectedOf(report.Bypassing),
	}
	for _, w := range report.Warnings[:min(len(report.Warnings), maxListed)] {
		now.Warnings = append(now.Warnings, model.Warning{Code: w.Code, Message: fmt.Sprintf("%.500s", w.Message), Remedy: w.Remedy})
	}
	for _, server := range status.Leading(plan.Backends) {
		if server.Node != "" || server.State != model.Standby {
			now.Servers[cmp.Or(server.Node, server.Address.String())] = server.State
		}
		if slices.ContainsFunc(plan.Backends, func(b model.Backend) bool { return b.Drained && b.Node == server.Node }) {
			r.addDrain(&now, server, report, plan)
		}
	}
	return now
}

func (r *recording) addDrain(now *model.Record, server status.Backend, report status.Report, plan *model.Plan) {
	var (
		move  = model.Move{Done: !slices.ContainsFunc(report.Warnings, func(w model.Warning) bool { return w.Code == "sockets-unreadable" })}
		own   = sockets.OwnPeers()
		ports []uint16
		here  = r.agent.NodeName == server.Node
	)
	for _, b := range report.Backends {
		if b.Node != server.Node {
			continue
		}
		dialled := slices.ContainsFunc(report.VIPs, func(v status.VIP) bool { return slices.Contains(v.Backends, b.Address) })
		move.Done, move.Own = move.Done && b.Connections == 0 && !dialled, move.Own+own[b.Address]
		if b.State == server.State {
			move.Since, ports = b.Since, append(ports, b.Address.Port())
		}
		here = here || b.Address == plan.Heartbeat.Report.Address
	}
	if now.Moves == nil {
		now.Moves = map[string]model.Move{}
	}
	if now.Moves[server.Node] = move; here {
		now.Leftovers, _ = sockets.ClientsOf(ports) // with none, the command goes by time
	}
}

func unprotectedOf(bypassers []status.Bypasser) (all []model.Unprotected) {
	for _, b := range bypassers {
		all = append(all, model.Unprotected{Command: b.Command, Reason: string(b.Reason), Remedy: b.Remedy})
	}
	// Those with a remedy come first, and so are kept.
	slices.SortFunc(all, func(a, b model.Unprotected) int {
		return cmp.Or(cmp.Compare(b.Remedy, a.Remedy), cmp.Compare(a.Command, b.Command), cmp.Compare(a.Reason, b.Reason))
	})
	all = slices.Compact(all)
	return all[:min(len(all), maxListed)]
}
