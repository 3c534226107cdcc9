package kubeconfig

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

const (
	checkTimeout = 5 * time.Second
	maxChecks    = 5
)

// A caller is who a check claims to be.
type caller bool

const (
	asItsUser caller = true
	anonymous caller = false
)

// check asks for /readyz as a client of the new text would, until that passes.
func (f *file) check(ctx context.Context, tries int, as caller) error {
	client, known, err := f.client(as)
	if err != nil {
		return err
	}
	for range min(tries, maxChecks) {
		err = askReady(ctx, client, f.Server, known)
		if err == nil {
			return nil
		}
	}
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return fmt.Errorf("its CA did not sign the certificate at %s: its current context is for another cluster, or the CA is out of date", f.Server)
	}
	return fmt.Errorf("%s does not work with it: %w", f.Server, err)
}

// client returns a client for the file, and reports whether that client has credentials. It runs
// no credential plugin, because this process is root and anyone may have written the file.
func (f *file) client(as caller) (client *http.Client, known bool, err error) {
	config, err := f.config.RESTConfig()
	if err != nil {
		return nil, false, err
	}
	if as == anonymous {
		config = rest.AnonymousClientConfig(config)
	}
	config.ExecProvider, config.AuthProvider, config.Impersonate = nil, nil, rest.ImpersonationConfig{}
	config.UserAgent, config.Timeout, config.BearerToken = "apivip", checkTimeout, strings.TrimSpace(config.BearerToken)
	if config.Proxy == nil {
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // ignore the proxy in this shell's environment
	}
	client, err = rest.HTTPClientFor(config)
	if err != nil {
		return nil, false, fmt.Errorf("use its credentials: %w", err)
	}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return client, config.BearerToken != "" || config.CertFile != "" || len(config.CertData) > 0, nil
}

func askReady(ctx context.Context, client *http.Client, server string, known bool) error {
	code, _, err := send(ctx, client, http.MethodGet, strings.TrimSuffix(server, "/")+"/readyz", "")
	switch {
	case err != nil:
		return err
	case code == http.StatusOK, code == http.StatusForbidden, code == http.StatusUnauthorized && !known:
		return nil // some clusters do not let every user read /readyz
	case code == http.StatusUnauthorized:
		return errors.New("its credentials are not accepted; have they expired?")
	default:
		return fmt.Errorf("/readyz answers with status %d", code)
	}
}

// tokenOwner asks the apiserver whose token the file has, because a token does not name its user.
// An apiserver before 1.28 cannot answer, and the file then has no known owner.
func (f *file) tokenOwner(ctx context.Context) owner {
	if user := f.user(); user.Token == "" && user.TokenFile == "" {
		return anyone
	}
	client, _, err := f.client(asItsUser)
	if err != nil {
		return anyone
	}
	_, answer, _ := send(ctx, client, http.MethodPost, f.Server+"/apis/authentication.k8s.io/v1/selfsubjectreviews",
		`{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`)
	var review struct {
		Status struct {
			UserInfo struct {
				Username string
				Groups   []string
			}
		}
	}
	_ = json.Unmarshal(answer, &review) // a failure or a refusal names nobody
	return ownerByUser(review.Status.UserInfo.Username, review.Status.UserInfo.Groups)
}

// send makes one request on a new connection, so that each try may reach another backend.
func send(ctx context.Context, client *http.Client, method, url, body string) (code int, answer []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, errors.Unwrap(err) // without the URL
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(io.LimitReader(response.Body, safefile.MaxSize))
	return response.StatusCode, answer, err
}
