package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/heartbeat"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
)

// An agent's window opens when it sees the annotation, which is a little later.
const delivery = time.Second

// Configured returns the settings that the chart or the manifest gives the
// agents. Where there are none, or they cannot be read, it returns the defaults,
// and in the second case an error too.
func Configured(ctx context.Context, api *client.API) (model.Settings, error) {
	const name = heartbeat.Namespace + "/apivip"
	var object corev1.ConfigMap
	err := api.Get().AbsPath("/api/v1/namespaces", heartbeat.Namespace, "configmaps/apivip").
		Timeout(client.RequestTimeout).Do(ctx).Into(&object)
	if apierrors.IsNotFound(err) {
		return config.Default().Settings, nil
	}
	if err != nil {
		return config.Default().Settings, fmt.Errorf("read the ConfigMap %s: %w", name, err)
	}
	parsed, err := config.ParseKnown("the ConfigMap "+name, []byte(object.Data["config.yaml"]))
	if err != nil {
		return config.Default().Settings, err
	}
	return parsed.Settings, nil
}

// Wait returns when the window is over, and tells progress each second how much
// of it has passed. It fails if the drain is called off, or if by the end no
// other apiserver is healthy, as the agents then move nobody.
func (d *Drain) Wait(ctx context.Context, window time.Duration, progress func(passed time.Duration)) error {
	began := time.Now()
	for left := window + delivery; left > 0; left = window + delivery - time.Since(began) {
		progress(min(window, time.Since(began).Round(time.Second)))
		step, cancel := context.WithTimeout(ctx, min(left, time.Second))
		node, err := readNode(step, d.api, d.Node) // only the last look must succeed
		if err == nil {
			if err := d.holdsFor(node); err != nil {
				cancel()
				return err
			}
		}
		<-step.Done()
		cancel()
		if ctx.Err() != nil {
			return fmt.Errorf("interrupted; %s goes on draining until `apivip undrain`", d.Node)
		}
	}

	// Deleting the Node does not end a drain.
	node, err := readNode(ctx, d.api, d.Node)
	if err == nil {
		err = d.holdsFor(node)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err = d.findSuccessors(ctx); errors.Is(err, ErrLastBackend) {
		return fmt.Errorf("do not remove %s: %w", d.Node, err)
	}
	return err
}

func (d *Drain) holdsFor(node *corev1.Node) error {
	switch {
	case node.UID != d.uid:
		return errReplaced(d.Node)
	case model.DrainedBy(node.Annotations) == "":
		return fmt.Errorf("someone has undrained %s", d.Node)
	}
	return nil
}
