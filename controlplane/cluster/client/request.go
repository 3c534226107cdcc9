package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

const (
	// RequestTimeout bounds a request that is not a watch.
	RequestTimeout = 20 * time.Second
	// compact is an Accept header for lists that may be long.
	compact = runtime.ContentTypeProtobuf + ", " + runtime.ContentTypeJSON
)

// Query has a request's URL parameters. Empty values are left out.
type Query map[string]string

// FromCache lets the apiserver answer from its cache.
var FromCache = Query{"resourceVersion": "0"}

// Requester makes the requests of a Client or an API.
type Requester struct {
	*rest.RESTClient
	retries int // after a reset connection, or a Retry-After
}

// Request begins a request for an absolute path, with the usual timeout.
func (r Requester) Request(method, path string, query Query) *rest.Request {
	request := r.Verb(method).AbsPath(path).Timeout(RequestTimeout).MaxRetries(r.retries)
	for name, value := range query {
		if value != "" {
			request.Param(name, value)
		}
	}
	return request
}

// Read gets an object or a list.
func (r Requester) Read(ctx context.Context, path string, query Query, into runtime.Object) error {
	return r.Request(http.MethodGet, path, query).Do(ctx).Into(into)
}

// Decode is Result.Into for any type, including those of API groups that are not linked in.
func Decode(result rest.Result, into any) error {
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw() // it has the same error
	return json.Unmarshal(body, into)
}
