package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/apivip/apivip/test/lab/protocol"
)

// The timing of kubelet's renewal of its Lease.
const (
	renewEvery  = 10 * time.Second
	renewJitter = 0.04
)

// likeKubelet pauses after each request has ended, as kubelet does.
func likeKubelet(request func()) {
	time.Sleep(rand.N(renewEvery))
	wait.JitterUntil(request, renewEvery, renewJitter, true, nil)
}

// readSlowly takes about 4 s over the large list.
func readSlowly(ctx context.Context, client *coreclient.CoreV1Client) error {
	const chunk, pause = 64 << 10, 32 * time.Millisecond
	body, err := client.RESTClient().Get().Namespace(metav1.NamespaceSystem).Resource("configmaps").
		Param("labelSelector", protocol.LargeListLabel).Param("resourceVersion", "0").SetHeader("Accept", runtime.ContentTypeProtobuf).Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	for size := int64(0); ; time.Sleep(pause) {
		n, err := io.CopyN(io.Discard, body, chunk)
		switch size += n; {
		case errors.Is(err, io.EOF) && size < protocol.LargeListSize:
			return fmt.Errorf("the list has only %d bytes", size)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}
