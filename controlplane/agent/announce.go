package agent

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/events"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const announceTimeout = 5 * time.Second

func (r recorder) announce(ctx context.Context, task model.Announce) (done model.Announced) {
	var all []events.News
	if task.Etcd.State != "" {
		all = append(all, events.OfEtcd(r.node, task.Etcd.Borrowing(), status.Printable(task.Etcd.String())))
	}
	for _, server := range task.Servers {
		all = append(all, events.OfServer(server.Node, server.State, status.Printable(server.Reason), r.node))
	}
	var failures error
	for _, news := range all {
		if err := r.addEvent(ctx, news); err != nil {
			failures, done.Failed = errors.Join(failures, err), append(done.Failed, news.Node)
		}
	}
	switch {
	case apierrors.IsForbidden(failures) || failures == nil:
		r.warn(problem.EventsUnwritten, failures)
	case errors.As(failures, new(client.LimitError)):
		r.warn(problem.TooManyEvents, failures)
	}
	return done
}

func (r recorder) addEvent(ctx context.Context, news events.News) error {
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	return r.ask(ctx, func(ctx context.Context, api *client.Client) error { return events.Announce(ctx, api, news) })
}
