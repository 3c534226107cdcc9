package status

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// DefaultListen is where an agent serves its status.
const DefaultListen = "127.0.0.1:7446"

// Routes is what the HTTP port serves. Every route is read-only.
type Routes struct {
	Healthy func() error
	Ready   func() error
	Report  func() Report
	Metrics http.Handler
}

// Handler serves all the routes.
func (r Routes) Handler() http.Handler {
	mux := r.MetricsHandler()
	mux.Handle("GET /healthz", check(r.Healthy))
	mux.Handle("GET /readyz", check(r.Ready))
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = r.Report().WriteJSON(w, "  ") // this fails only if the caller has gone
	})
	return mux
}

// MetricsHandler serves only /metrics, for a port that others can reach.
func (r Routes) MetricsHandler() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", r.Metrics)
	return mux
}

func check(f func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := f(); err != nil {
			http.Error(w, Printable(err.Error()), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n") // this fails only if the caller has gone
	}
}

// Fetch asks the agent that listens at an address for its report.
func Fetch(ctx context.Context, address string) (Report, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/status", nil)
	if err != nil {
		return Report{}, fmt.Errorf("%q is not a host and a port: %w", address, err)
	}
	// The default transport would obey the environment's proxy settings.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return Report{}, fmt.Errorf("no agent answers on %s: %w", address, err)
	}
	defer response.Body.Close()

	var report Report
	if response.StatusCode != http.StatusOK {
		return report, fmt.Errorf("what listens on %s is not an apivip agent: it answers with status %d", address, response.StatusCode)
	}
	if err := json.NewDecoder(response.Body).Decode(&report); err != nil {
		return report, fmt.Errorf("what listens on %s is not an apivip agent: %w", address, err)
	}
	if report.Mode == "" {
		return report, fmt.Errorf("what listens on %s is not an apivip agent: its answer has no mode", address)
	}
	return report, nil
}
