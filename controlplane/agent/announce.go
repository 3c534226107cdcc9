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

const (
	// A state that lasts less is only on the way to another.
	newsSettles = time.Second
	newsTimeout = 5 * time.Second
)

// announce leaves an Event for each change of a server's state that this agent sees. A
// state that it finds at its start is no news.
func (a *agent) announce(ctx context.Context) {
	told := map[string]model.State{}
	backoff := client.Backoff(time.Second, time.Minute)
	var pause time.Duration
	for retry := backoff; ctx.Err() == nil; a.serversChanged.wait(ctx, pause) {
		sleep(ctx, newsSettles)
		var failures error
		before := told
		told = map[string]model.State{}
		for _, server := range status.Leading(a.latest.Load().Backends) {
			last := before[server.Node]
			if told[server.Node] = last; server.Node == "" || server.State == model.Standby {
				continue
			}
			if last != "" && last != server.State {
				if err := a.addEvent(ctx, server); err != nil {
					failures = errors.Join(failures, err)
					continue
				}
			}
			told[server.Node] = server.State
		}
		switch {
		case apierrors.IsForbidden(failures) || failures == nil:
			a.warnings.Warn(problem.EventsUnwritten, failures)
		case errors.As(failures, new(client.LimitError)):
			a.warnings.Warn(problem.TooManyEvents, failures)
		}
		if pause = retry.Step(); failures == nil {
			retry, pause = backoff, time.Hour
		}
	}
}

func (a *agent) addEvent(ctx context.Context, server status.Backend) error {
	ctx, cancel := context.WithTimeout(ctx, newsTimeout)
	defer cancel()
	news := events.News{Node: server.Node, State: server.State, Evidence: status.Printable(server.Reason), SeenFrom: a.NodeName}
	return a.ask(ctx, func(ctx context.Context, api *client.Client) error { return events.Announce(ctx, api, news) })
}
