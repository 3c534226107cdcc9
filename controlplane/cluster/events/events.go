// Package events leaves a Kubernetes Event on a server's Node when its state changes.
//
// The agent on that server may be dead, so every control-plane agent tries to add the Event.
// A Node's Events are numbered, and when several agents add the same number only the first succeeds.
package events

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	path      = "/api/v1/namespaces/default/events" // Events about Nodes are kept in this namespace
	component = "apivip"
	// maxEvents is the limit for one Node. By default, Events expire after an hour.
	maxEvents = 1000
)

type wording struct{ reason, kind, message string }

var wordings = map[model.State]wording{
	model.Down:     {"APIServerDown", corev1.EventTypeWarning, "The apiserver is down, and its clients are sent elsewhere if another works"},
	model.Removed:  {"APIServerRemoved", corev1.EventTypeWarning, "The apiserver has lost its etcd member, and its clients are sent elsewhere"},
	model.Draining: {"APIServerDraining", corev1.EventTypeNormal, "The apiserver is draining, and its clients are sent elsewhere"},
	model.Active:   {"APIServerActive", corev1.EventTypeNormal, "The apiserver takes new connections"},
}

// News is a server's new state. Standby is never announced.
type News struct {
	Node     string
	State    model.State
	Evidence string // already escaped for printing
	SeenFrom string // the agent's Node
}

// Announce adds the Event, unless the Node's latest Event already says the same.
func Announce(ctx context.Context, api *client.Client, news News) error {
	var earlier corev1.EventList
	err := api.Get().AbsPath(path).Param("fieldSelector", "source="+component+",involvedObject.name="+news.Node).
		Param("limit", strconv.Itoa(maxEvents+1)).MaxRetries(0).Do(ctx).Into(&earlier)
	if len(earlier.Items) > maxEvents {
		err = client.LimitError{What: "their number", Limit: maxEvents, Unit: "Events"}
	}
	if err != nil {
		return fmt.Errorf("list the Events of %s: %w", news.Node, err)
	}
	prefix, number, latest := news.Node+"."+component+".", 0, ""
	for _, event := range earlier.Items {
		if n, err := strconv.ParseInt(strings.TrimPrefix(event.Name, prefix), 10, 32); err == nil && int(n) > number {
			number, latest = int(n), event.Reason
		}
	}
	// An agent that hears of a removal late finds the server down first.
	w := wordings[news.State]
	if latest == w.reason || news.State == model.Down && latest == wordings[model.Removed].reason {
		return nil
	}

	now := metav1.Now()
	body, err := json.Marshal(corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: prefix + strconv.Itoa(number+1)},
		// Like kubelet, use the name as the UID, so that `kubectl describe` finds the Event for any Node of that name.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: news.Node, UID: types.UID(news.Node)},
		Source:         corev1.EventSource{Component: component, Host: news.SeenFrom},
		Type:           w.kind, Reason: w.reason, Message: fmt.Sprintf("%s. Seen from %s: %.500s", w.message, news.SeenFrom, news.Evidence),
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err != nil {
		return err
	}
	err = api.Post().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).MaxRetries(0).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		return errOvertaken
	}
	if err != nil {
		return fmt.Errorf("add an Event to %s: %w", news.Node, err)
	}
	return nil
}

// errOvertaken means that another agent has just added an Event, which may describe a different state.
var errOvertaken = errors.New("another agent has added an Event")
