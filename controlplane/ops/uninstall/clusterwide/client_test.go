package clusterwide

import (
	"fmt"
	"net/http"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/test/fakeapi"
)

// The servers are stand-ins, each of which answers with its name.
func TestClientPrefersRealAddressesAndFailsOver(t *testing.T) {
	ca := fakeapi.NewAuthority(t)
	serve := func(body string) *fakeapi.Server {
		return fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue("kubernetes"), func(w http.ResponseWriter, _ *http.Request) {
			fakeapi.Answer(w, http.StatusOK, body)
		})
	}
	listed := serve(`{"name": "listed"}`)
	service := serve(fmt.Sprintf(`{"name": "service", "ports": [{"name": "https", "port": %d}], "endpoints": [{"addresses": ["%s"]}]}`,
		listed.Address.Port(), listed.Address.Addr()))
	seed := serve(`{"name": "seed"}`)
	client, err := Connect(t.Context(), &rest.Config{
		Host:            "https://" + service.Address.String(),
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(ca.PEM()), ServerName: "kubernetes"},
	}, []string{seed.Address.String()})
	if err != nil {
		t.Fatal(err)
	}

	want := func(server string) {
		t.Helper()
		var answer struct{ Name string }
		if err := client.get(t.Context(), "/", nil, &answer); err != nil || answer.Name != server {
			t.Fatalf("the answer is from %q, not %q: %v", answer.Name, server, err)
		}
	}
	want("listed")
	listed.Exit()
	want("service")
	service.Exit()
	want("seed")
}
