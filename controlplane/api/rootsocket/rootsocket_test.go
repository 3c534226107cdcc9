package rootsocket

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"testing"
)

// The lab's TestForget covers the socket itself, as root and as another user.
func TestOnlyRootsValidRequestsReachTheAgent(t *testing.T) {
	known := netip.MustParseAddrPort("[2001:db8::1]:0")
	for _, c := range []struct {
		root          bool
		backend       string
		code, reached int
	}{
		{true, known.String(), http.StatusOK, 1},
		{true, "192.0.2.1:1", http.StatusConflict, 1},
		{true, "cp-1", http.StatusBadRequest, 0},
		{false, known.String(), http.StatusForbidden, 0},
	} {
		var asked []netip.AddrPort
		ctx, answer := context.WithValue(t.Context(), peerIsRoot{}, c.root), httptest.NewRecorder()
		handler(Agent{Forget: func(backend netip.AddrPort) ([]netip.AddrPort, error) {
			if asked = append(asked, backend); !slices.Contains(asked, known) {
				return nil, errors.New("no such backend")
			}
			return asked, nil
		}})(answer, httptest.NewRequestWithContext(ctx, http.MethodPost, "/v1/forget?backend="+c.backend, nil))
		if answer.Code != c.code || len(asked) != c.reached {
			t.Errorf("%+v: got %d %s, and the agent was asked for %v", c, answer.Code, answer.Body, asked)
		}
	}
}
