package clusterwide

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/test/fakeapi"
)

// The server is a stand-in, on which every object is ten minutes old and has its path for a UID.
func TestLateJobOnlyRevokesItsOwnRights(t *testing.T) {
	var (
		mu      sync.Mutex
		written []string
	)
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue("kubernetes"), func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			mu.Lock()
			defer mu.Unlock()
			written = append(written, r.URL.Path)
			if body, _ := io.ReadAll(r.Body); r.Method != http.MethodDelete || !strings.Contains(string(body), fmt.Sprintf(`"uid":%q`, r.URL.Path)) {
				t.Errorf("%s %s could hit the object of a later attempt: %s", r.Method, r.URL.Path, body)
			}
		}
		made := time.Now().Add(-10 * time.Minute).UTC().Format(time.RFC3339)
		fakeapi.Answer(w, http.StatusOK, fmt.Sprintf(`{"metadata": {"uid": %q, "creationTimestamp": %q}}`, r.URL.Path, made))
	})
	client, err := Connect(t.Context(), &rest.Config{
		Host:            "https://" + server.Address.String(),
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(ca.PEM()), ServerName: "kubernetes"},
	}, nil)
	if err != nil {
		t.Fatal(err)
	}

	err = Uninstall(t.Context(), client, time.Second, io.Discard)
	if !strings.Contains(fmt.Sprint(err), "Helm may have given up") {
		t.Errorf("got the error %v", err)
	}
	mu.Lock()
	defer mu.Unlock()
	if !slices.Equal(written, hookPaths) {
		t.Errorf("it deleted %v, and not %v", written, hookPaths)
	}
}
