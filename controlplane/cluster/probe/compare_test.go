package probe

import (
	"fmt"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/fakeapi"
)

// renewedAt answers each list with a Lease that was renewed at the next of these seconds, and then starts over.
func renewedAt(seconds ...int) http.HandlerFunc {
	var lists atomic.Int32
	return func(w http.ResponseWriter, _ *http.Request) {
		second := seconds[int(lists.Add(1)-1)%len(seconds)]
		lease := fmt.Sprintf(`{"metadata": {"name": "a"}, "spec": {"renewTime": "2027-01-01T00:00:%02d.000001Z"}}`, second)
		fakeapi.Answer(w, http.StatusOK, fakeapi.List("coordination.k8s.io/v1", "Lease", lease))
	}
}

func refusing(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fakeapi.Answer(w, code, fakeapi.Status(code, "no")) }
}

func TestCompare(t *testing.T) {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	for name, tc := range map[string]struct {
		reference, backend http.HandlerFunc
		want               string
	}{
		"the same renewals":                    {renewedAt(1), renewedAt(1), "same"},
		"other renewals":                       {renewedAt(1), renewedAt(2), "different"},
		"a renewal between the two reads":      {renewedAt(1, 2, 2, 2, 2), renewedAt(2), "same"},
		"a balancer before both clusters":      {renewedAt(1, 1, 3), renewedAt(2), "no reference"},
		"a balancer that seldom leads to ours": {renewedAt(1, 1, 1, 1, 1, 1, 1, 1, 3), renewedAt(2), "no reference"},
		"a cluster without the agent's role":   {renewedAt(1), refusing(http.StatusForbidden), "different"},
		"a backend that is overloaded":         {renewedAt(1), refusing(http.StatusTooManyRequests), "no verdict"},
		"the role is missing everywhere":       {refusing(http.StatusForbidden), refusing(http.StatusForbidden), "no reference"},
	} {
		serve := func(handler http.HandlerFunc) []netip.AddrPort {
			return []netip.AddrPort{fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue("kubernetes"), handler).Address}
		}
		backends := serve(tc.backend)
		result := New(ca.Dialer(), nil).Compare(t.Context(), model.Comparison{References: serve(tc.reference), Backends: backends, InUse: backends})
		got := "no verdict"
		switch {
		case !result.Reference.IsValid():
			got = "no reference"
		case len(result.Same) > 0:
			got = "same"
		case len(result.Different) > 0:
			got = "different"
		}
		if got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}
