package clusterwide

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/host/clock"
)

const (
	dialTimeout = 3 * time.Second
	retryEvery  = 250 * time.Millisecond
	retryFor    = time.Minute
	// concurrency is how many requests are made at once.
	concurrency = 16
)

// Client reaches the API without apivip's help. Where there is no kube-proxy, the
// Service address stops working as soon as this node is clean.
type Client struct {
	servers []*client.API
	current atomic.Int64 // counts up, and is taken modulo len(servers)
}

// Connect finds the apiservers' own addresses, and prefers those from then on. It
// asks at the Service address, and then at the seeds, which are host:port: an
// earlier attempt may have cleaned this node.
func Connect(ctx context.Context, service *rest.Config, seeds []string) (*Client, error) {
	service = rest.CopyConfig(service)
	service.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	direct := func(address string) *rest.Config {
		config := rest.CopyConfig(service)
		config.Host, config.ServerName = "https://"+address, client.ServerName
		return config
	}

	given := []*rest.Config{service}
	for _, seed := range seeds {
		given = append(given, direct(seed))
	}
	first, err := newClient(given)
	if err != nil {
		return nil, err
	}
	var slice discoveryv1.EndpointSlice
	err = first.get(ctx, "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes", nil, &slice)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("find the apiservers: %w", err)
	}
	var found []*rest.Config
	for _, address := range discovery.SliceAddresses(&slice) {
		found = append(found, direct(address.String()))
	}
	return newClient(slices.Concat(found, given))
}

func newClient(configs []*rest.Config) (*Client, error) {
	c := &Client{}
	for _, config := range configs {
		api, err := client.NewAPI(config)
		if err != nil {
			return nil, err
		}
		c.servers = append(c.servers, api)
	}
	return c, nil
}

// age uses the clock of the server that answered last.
func (c *Client) age(stamp time.Time) time.Duration {
	return c.servers[c.current.Load()%int64(len(c.servers))].Age(stamp)
}

// params are a request's query.
type params map[string]string

func (c *Client) get(ctx context.Context, path string, query params, into any) error {
	answer, err := c.do(ctx, http.MethodGet, path, query, nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

// create treats an object that already exists as a success, because an earlier response may have been lost.
func (c *Client) create(ctx context.Context, path string, object any) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	if _, err := c.do(ctx, http.MethodPost, path, nil, body); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func (c *Client) delete(ctx context.Context, path string, query params) error {
	if _, err := c.do(ctx, http.MethodDelete, path, query, nil); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// do tries one server after another, until it gets an answer that every server would give.
func (c *Client) do(ctx context.Context, method, path string, query params, body []byte) ([]byte, error) {
	for began := time.Now(); ; {
		current := c.current.Load()
		request := c.servers[current%int64(len(c.servers))].Verb(method).AbsPath(path).Timeout(client.RequestTimeout).MaxRetries(0)
		for name, value := range query {
			request.Param(name, value)
		}
		if body != nil {
			request.SetHeader("Content-Type", "application/json").Body(body)
		}
		result := request.Do(ctx)
		err := result.Error()
		if err == nil {
			return result.Raw()
		}
		if isFinal(err) || time.Since(began) > retryFor {
			return nil, err
		}
		if !clock.Sleep(ctx, retryEvery) {
			return nil, err
		}
		c.current.CompareAndSwap(current, current+1)
	}
}

// isFinal is false for 401, which is what a withdrawn apiserver may say to everyone.
func isFinal(err error) bool {
	var refusal apierrors.APIStatus
	return errors.As(err, &refusal) && refusal.Status().Code < http.StatusInternalServerError &&
		!apierrors.IsTooManyRequests(err) && !apierrors.IsUnauthorized(err)
}

// inParallel makes requests, and starts no more once one has failed.
func inParallel(ctx context.Context, requests []func(context.Context) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	slots := make(chan struct{}, concurrency)
	for _, request := range requests {
		if slots <- struct{}{}; ctx.Err() != nil {
			break
		}
		running.Go(func() {
			if err := request(ctx); err != nil {
				fail(err)
			}
			<-slots
		})
	}
	running.Wait()
	return context.Cause(ctx)
}
