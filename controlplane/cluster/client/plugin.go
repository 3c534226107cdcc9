package client

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/client-go/transport"
)

var errUnsent = errors.New("the request was not sent")

// TryPlugin runs the credential plugin, if there is one, and sends nothing.
// client-go does not stop a plugin when the context ends.
func (c *Credentials) TryPlugin(ctx context.Context) error {
	nowhere := roundTripper(func(*http.Request) (*http.Response, error) { return nil, errUnsent })
	signer, err := transport.HTTPWrappersForConfig(c.identity(freshForRequest).transport, nowhere)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+ServerName, nil)
	if err != nil {
		return err
	}
	if _, err := signer.RoundTrip(request); !errors.Is(err, errUnsent) { //nolint:bodyclose // there is never a response
		return err
	}
	return nil
}
