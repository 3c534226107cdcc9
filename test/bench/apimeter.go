package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	apiMeterCommand = "api-meter"

	getTask   task = "GET"
	listTask  task = "LIST"
	watchTask task = "watch"

	getsPerTurn = 3

	// The LIST is of this namespace, which holds nothing else.
	listNamespace   = "listed"
	listObjects     = 100
	listObjectBytes = 500_000
)

// apiMeter is client-go with a small ConfigMap of its own.
type apiMeter struct {
	// Changes go directly, so that a watch's latency has the path in it once.
	through, direct coreclient.CoreV1Interface
	object          string
	events          <-chan watch.Event
	changes         int
}

// newAPIMeter takes a kubeconfig for the path, and one for the server itself.
func newAPIMeter(args []string) (meter, error) {
	through, throughErr := coreClient(args[0])
	direct, directErr := coreClient(args[1])
	if err := errors.Join(throughErr, directErr); err != nil {
		return nil, err
	}
	object, err := own(direct).Create(context.Background(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "meter-"}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	watcher, err := own(through).Watch(context.Background(), metav1.SingleObject(object.ObjectMeta))
	if err != nil {
		return nil, err
	}
	m := &apiMeter{through: through, direct: direct, object: object.Name, events: watcher.ResultChan()}
	return meter{
		getTask:   medianOf(getsPerTurn, timed(m.get)),
		listTask:  m.list,
		watchTask: m.awaitChange,
	}, nil
}

func coreClient(kubeconfig string) (coreclient.CoreV1Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	// With compression the LIST would measure gzip, and few bytes would take the path.
	config.QPS, config.DisableCompression = -1, true
	return coreclient.NewForConfig(config)
}

func own(client coreclient.CoreV1Interface) coreclient.ConfigMapInterface {
	return client.ConfigMaps(metav1.NamespacePublic)
}

func (m *apiMeter) get() error {
	_, err := own(m.through).Get(context.Background(), m.object, metav1.GetOptions{})
	return err
}

func (m *apiMeter) list() (time.Duration, error) {
	defer runtime.GC() // now, and not in another path's turn
	start := time.Now()
	list, err := m.through.ConfigMaps(listNamespace).List(context.Background(), metav1.ListOptions{})
	took := time.Since(start)
	if err == nil && len(list.Items) != listObjects {
		err = fmt.Errorf("got %d objects of %d", len(list.Items), listObjects)
	}
	return took, err
}

// awaitChange times from the sending of a write until its event has come.
func (m *apiMeter) awaitChange() (time.Duration, error) {
	m.changes++
	change, written := strconv.Itoa(m.changes), make(chan error, 1)
	start := time.Now()
	go func() {
		patch := fmt.Appendf(nil, `{"data": {"change": %q}}`, change)
		_, err := own(m.direct).Patch(context.Background(), m.object, types.MergePatchType, patch, metav1.PatchOptions{})
		written <- err
	}()
	select {
	case event := <-m.events:
		took := time.Since(start)
		if object, ok := event.Object.(*corev1.ConfigMap); !ok || object.Data["change"] != change {
			return 0, fmt.Errorf("the watch gave %v, and not change %s", event, change)
		}
		return took, <-written
	case <-time.After(requestTimeout):
		return 0, errors.Join(fmt.Errorf("change %s did not come in %v", change, requestTimeout), <-written)
	}
}
