package client_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/test/fakeapi"
)

const mebibyte = 1 << 20

// nodeOfSize has its bulk in a label, which is not trimmed.
func nodeOfSize(name string, size int) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "labels": {"bulk": "%s"}}}`, name, strings.Repeat("x", size))
}

func nodesOfSize(count, size int) (nodes []string) {
	for i := range count {
		nodes = append(nodes, nodeOfSize(fmt.Sprint("n", i), size))
	}
	return nodes
}

func (f following) expectRefusal(text string) {
	f.t.Helper()
	var err error
	for err == nil {
		err = fakeapi.Next(f.t, f.reports)
	}
	if !strings.Contains(err.Error(), text) {
		f.t.Errorf("got %.300v, want %q", err, text)
	}
}

func TestFollowRefusesAListPastALimit(t *testing.T) {
	for want, nodes := range map[string][]string{
		"response is past the limit of 16777216 bytes": nodesOfSize(17, mebibyte),
		"size is past the limit of 8388608 bytes":      nodesOfSize(9, mebibyte),
		"number is past the limit of 4096 objects":     nodesOfSize(4097, 0),
	} {
		t.Run(want, func(t *testing.T) {
			f := follow(t, client.Selection{})
			f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node", nodes...), nil))
			f.expectRefusal(want)
			if len(f.updates) > 0 {
				t.Error("a part of the list was passed on")
			}
		})
	}
}

func TestFollowRefusesAnEventPastALimit(t *testing.T) {
	for want, c := range map[string]struct{ listed, size int }{
		"past the limit of 16777216 bytes": {size: 17 * mebibyte},
		"past the limit of 4096 objects":   {listed: 4096},
	} {
		t.Run(want, func(t *testing.T) {
			f, events := follow(t, client.Selection{}), make(chan string, 1)
			events <- fakeapi.Event("ADDED", nodeOfSize("new", c.size))
			f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node", nodesOfSize(c.listed, 0)...), events))
			f.expectRefusal(want)
		})
	}
}

func TestAWatchMayCarryMoreThanOneResponse(t *testing.T) {
	f, events := follow(t, client.Selection{}), make(chan string, 1)
	server := f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node"), events))
	f.expect(server, "[]")
	for range 17 {
		events <- fakeapi.Event("MODIFIED", nodeOfSize("a", mebibyte))
		if !fakeapi.Next(t, f.updates).Live {
			t.Fatal("it listed again")
		}
	}
	f.expectNoFailure()
}

func TestFollowTrimsANode(t *testing.T) {
	node := strings.ReplaceAll(`{"metadata": {"name": "a", "annotations": {"apivip.io/drain": "true", "other": "BULK"}, "managedFields": [{"manager": "BULK"}]},
		"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}], "images": [{"names": ["BULK"]}],
		"conditions": [{"type": "Ready", "status": "True", "message": "BULK"}]}}`, "BULK", strings.Repeat("x", 10_000))
	f := follow(t, client.Selection{})
	f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node", node), nil))
	kept := fakeapi.Next(t, f.updates).All[0]
	if kept.Size() > 1000 || !client.IsReady(kept) || len(kept.Status.Addresses) != 1 || kept.Annotations["apivip.io/drain"] != "true" {
		t.Errorf("it keeps %d bytes: %.1000v", kept.Size(), kept)
	}
}

func TestACommandRefusesAResponsePastItsLimit(t *testing.T) {
	ca, spaces := fakeapi.NewAuthority(t), strings.Repeat(" ", mebibyte)
	server := fakeapi.Serve(t, fakeapi.HTTP1, ca.Issue(client.ServerName), func(w http.ResponseWriter, _ *http.Request) {
		fakeapi.Answer(w, http.StatusOK, "{}")
		for range 129 {
			fmt.Fprint(w, spaces)
		}
	})
	api, err := client.NewAPI(&rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	if err != nil {
		t.Fatal(err)
	}
	err = api.Get().AbsPath(client.NodesPath).Do(t.Context()).Into(&corev1.NodeList{})
	if !errors.As(err, new(client.LimitError)) {
		t.Errorf("got %v", err)
	}
}
