package client_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/test/fakeapi"
)

func clientOf(t *testing.T, protocol fakeapi.Protocol, handler http.HandlerFunc) (*client.Client, *fakeapi.Server) {
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, protocol, ca.Issue(client.ServerName), handler)
	client := ca.Dialer().Client(server.Address)
	t.Cleanup(client.Close)
	return client, server
}

func TestTrustsWhatKubectlWould(t *testing.T) {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	for cluster, names := range map[string][]string{
		caFile: {"cp.invalid", client.ServerName, "cp.invalid"},
		caFile + ", tls-server-name: api.invalid": {"api.invalid", client.ServerName},
	} {
		dialer := newNode(t, ca, fakeapi.Kubeconfig(cluster, tokenFile)).dialer()
		for _, name := range names {
			server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(name), func(http.ResponseWriter, *http.Request) {})
			if shown, err := dialer.Certificate(t.Context(), server.Address); err != nil || shown.DNSNames[0] != name {
				t.Errorf("with %s, a server named %s gives %v", cluster, name, err)
			}
		}
	}
}

func TestNoCredentialReachesAWrongServer(t *testing.T) {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	dialer := newNode(t, ca, fakeapi.Kubeconfig(caFile, tokenFile+", "+clientFile)).dialer()
	for name, certificate := range map[string]tls.Certificate{
		"another cluster":                      fakeapi.NewAuthority(t).Issue(client.ServerName),
		"a kubelet":                            ca.Issue("worker-1"),
		"the URL's name, from another cluster": fakeapi.NewAuthority(t).Issue("cp.invalid"),
		"expired":                              ca.IssueExpired(client.ServerName),
	} {
		t.Run(name, func(t *testing.T) {
			server := fakeapi.Serve(t, fakeapi.HTTP2, certificate, func(_ http.ResponseWriter, r *http.Request) {
				t.Errorf("the server got a request from %s", caller(r))
			})
			// A client's certificate follows its check of the server's.
			if got := askAfresh(dialer, server); !strings.Contains(got, "failed to verify certificate") {
				t.Errorf("got %q, want the handshake to fail", got)
			}
		})
	}
}

func TestNoCredentialGoesInPlainText(t *testing.T) {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP1, ca.Issue(client.ServerName), whoAmI)
	client := http.Client{Transport: ca.Dialer().Transport(server.Address)}
	if response, err := client.Get("http://" + server.Address.String()); err == nil {
		response.Body.Close()
		t.Error("the request was sent")
	}
}

// net/http would repeat a redirected write as a GET, and call that a success.
func TestRedirectIsAnError(t *testing.T) {
	t.Parallel()
	client, _ := clientOf(t, fakeapi.HTTP2, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/lease" {
			t.Errorf("followed the redirect with a %s", r.Method)
			return
		}
		http.Redirect(w, r, "/login", http.StatusFound)
	})
	if err := client.Put().AbsPath("/lease").Body([]byte("{}")).Do(t.Context()).Error(); err == nil {
		t.Error("the write seems to have succeeded")
	}
}

func TestUnauthorizedKeepsTheServersWords(t *testing.T) {
	t.Parallel()
	fakeapi.EachProtocol(t, func(t *testing.T, protocol fakeapi.Protocol) {
		client, _ := clientOf(t, protocol, func(w http.ResponseWriter, _ *http.Request) {
			fakeapi.Answer(w, http.StatusUnauthorized, fakeapi.Status(http.StatusUnauthorized, "the token has expired"))
		})
		err := client.Get().AbsPath("/").Do(t.Context()).Error()
		if !apierrors.IsUnauthorized(err) || !strings.Contains(err.Error(), "the token has expired") {
			t.Errorf("got %v", err)
		}
	})
}

func TestCloseWaitsForTheLastRequest(t *testing.T) {
	t.Parallel()
	fakeapi.EachProtocol(t, func(t *testing.T, protocol fakeapi.Protocol) {
		events := make(chan string, 1)
		client, server := clientOf(t, protocol, fakeapi.Collection("", events))
		stream, err := client.Get().AbsPath("/").Param("watch", "true").Stream(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		client.Close()
		events <- "more"
		if _, err := io.ReadFull(stream, make([]byte, 4)); err != nil {
			t.Errorf("the request broke: %v", err)
		}
		stream.Close()
		fakeapi.Until(t, "the connection is closed", func() bool { return server.Open.Load() == 0 })
	})
}

func TestEveryDialBypassesTheHook(t *testing.T) {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(client.ServerName), whoAmI)
	var dialled atomic.Value
	dialer := ca.Dialer()
	dialer.Bypass = func(_, address string, _ syscall.RawConn) error {
		dialled.Store(address)
		return errors.New("no bypass")
	}
	if got := askAfresh(dialer, server); !strings.Contains(got, "no bypass") || dialled.Load() != server.Address.String() {
		t.Errorf("got %q after a bypass for %v", got, dialled.Load())
	}
}
