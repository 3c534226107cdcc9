package endpoint_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"github.com/apivip/apivip/controlplane/cluster/endpoint"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/fakeapi"
)

func TestInspect(t *testing.T) {
	cluster, other := fakeapi.NewAuthority(t), fakeapi.NewAuthority(t)
	serve := func(by *fakeapi.Authority, name string) *fakeapi.Server {
		return fakeapi.Serve(t, fakeapi.HTTP2, by.Issue(name), func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	}
	named, nameless := serve(cluster, "api.test"), serve(cluster, "kubernetes")
	backends := []model.Backend{{Address: named.Address, State: model.Active}, {Address: nameless.Address, State: model.Active}}
	inspector := endpoint.Inspector{Dialer: cluster.Dialer()}
	want := func(what string, at *fakeapi.Server, shows model.Showing, valid []*fakeapi.Server, daemons ...model.Trust) {
		t.Helper()
		var targets []model.Target
		for _, trust := range daemons {
			targets = append(targets, model.Target{Address: at.Address, Trust: trust})
		}
		wanted := model.Endpoint{Address: at.Address, Shows: shows}
		for _, server := range []*fakeapi.Server{named, nameless} {
			if slices.Contains(valid, server) {
				wanted.Valid = append(wanted.Valid, server.Address)
			} else {
				wanted.Invalid = append(wanted.Invalid, server.Address)
			}
		}
		got, _ := inspector.Inspect(t.Context(), targets, backends)
		slices.SortFunc(wanted.Invalid, netip.AddrPort.Compare)
		slices.SortFunc(got[0].Invalid, netip.AddrPort.Compare)
		if got[0].Name, got[0].Silent = "", false; fmt.Sprint(got) != fmt.Sprint([]model.Endpoint{wanted}) {
			t.Errorf("%s: got %+v, want %+v", what, got, wanted)
		}
	}
	byName, onlyNamed := model.Trust{Name: "api.test"}, []*fakeapi.Server{named}

	want("a server that this node does not know", serve(cluster, "kubernetes"), model.ShowsServer, onlyNamed, byName)
	want("a known one with no usual name", named, model.ShowsServer, onlyNamed, byName)
	want("a gateway with a certificate from the cluster's CA", serve(cluster, "api.test"), model.ShowsOther, onlyNamed, byName)
	want("a gateway with its own CA", serve(other, "api.test"), model.ShowsOther, nil, model.Trust{Name: "api.test", CA: other.PEM()})
	want("two daemons that verify different names", nameless, model.ShowsServer, nil, byName, model.Trust{Name: "kubernetes"})
	balancer := serve(cluster, "kubernetes")
	want("a balancer", balancer, model.ShowsServer, onlyNamed, byName)
	balancer.Show(cluster.IssueExpired("kubernetes"))
	want("which picks a bad server once", balancer, model.ShowsNothing, onlyNamed, byName)
	want("and again", balancer, model.ShowsOther, onlyNamed, byName)
	named.Exit()
	want("a server that has gone silent", named, model.ShowsNothing, onlyNamed, byName)
}
