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
	var failures error
	for _, server := range task.Servers {
		if err := r.addEvent(ctx, server); err != nil {
			failures, done.Failed = errors.Join(failures, err), append(done.Failed, server.Node)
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

func (r recorder) addEvent(ctx context.Context, server model.Backend) error {
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	news := events.News{Node: server.Node, State: server.State, Evidence: status.Printable(server.Reason), SeenFrom: r.node}
	return r.ask(ctx, func(ctx context.Context, api *client.Client) error { return events.Announce(ctx, api, news) })
}
