package deploy_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/test/lab"
)

const prometheusAddress = "127.0.0.1:9090"

// prometheus is a real one on a machine of its own, with the shipped alerts.
type prometheus struct {
	*cluster
	client *http.Client
	since  time.Time
}

// startPrometheus scrapes a port of some machines, and names each as the PodMonitor does.
func (c *cluster) startPrometheus(job string, port uint16, machines ...*lab.Machine) *prometheus {
	c.t.Helper()
	rules, err := filepath.Abs(alertsFile)
	c.check(err)
	var targets []string
	for _, m := range machines {
		targets = append(targets, fmt.Sprintf("{targets: [%q], labels: {instance: %s}}", m.AddrPort(lab.IPv4, port), m.Name))
	}
	config := c.WriteFile("prometheus.yaml", fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: %q, static_configs: [%s]}]`, rules, job, strings.Join(targets, ", ")))

	m := c.NewMachine("prometheus")
	m.Start(fromDebian(c.t, "prometheus", "usr/bin/prometheus"),
		"--config.file="+config, "--storage.tsdb.path="+m.StateDir, "--web.listen-address="+prometheusAddress)
	transport := &http.Transport{DialContext: m.DialContext, DisableKeepAlives: true}
	return &prometheus{cluster: c, client: &http.Client{Transport: transport, Timeout: soon}, since: time.Now()}
}

// get decodes the data of an answer of the HTTP API.
func (p *prometheus) get(path string, query url.Values, data any) error {
	response, err := p.client.Get("http://" + prometheusAddress + "/api/v1/" + path + "?" + query.Encode())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %v: %s: %s", path, query, response.Status, body)
	}
	return json.Unmarshal(body, &struct{ Data any }{data})
}

// values returns all that a query has given since the start, as a graph asks for it.
func (p *prometheus) values(expr string) (values []float64, err error) {
	var data struct {
		Result []struct{ Values [][2]json.Number }
	}
	var raw json.RawMessage
	query := url.Values{"query": {expr}, "step": {"1"}, "start": {fmt.Sprint(p.since.Unix())}, "end": {fmt.Sprint(time.Now().Unix())}}
	if err := p.get("query_range", query, &raw); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(raw, &data); err != nil {
		return nil, fmt.Errorf("%s gives what is no number: %w", expr, err)
	}
	for _, series := range data.Result {
		for _, point := range series.Values {
			value, _ := point[1].Float64() // it was decoded as one
			values = append(values, value)
		}
	}
	return values, nil
}

// shows fails unless a query has been above zero at some time.
func (p *prometheus) shows(expr string) error {
	values, err := p.values(expr)
	if err == nil && !slices.ContainsFunc(values, func(value float64) bool { return value > 0 }) {
		return fmt.Errorf("%s has %d values, and none above zero", expr, len(values))
	}
	return err
}

// metric is what was scraped under one name.
type metric struct {
	kind   string
	labels map[string][]string // with the values that each has had
}

func (p *prometheus) metrics() map[string]metric {
	p.t.Helper()
	var (
		metadata map[string][]struct{ Type string }
		series   []map[string]string
	)
	p.check(p.get("metadata", nil, &metadata))
	p.check(p.get("series", url.Values{"match[]": {`{job="apivip"}`}}, &series))
	metrics := map[string]metric{}
	for _, labels := range series {
		name := labels["__name__"]
		if name == "up" || strings.HasPrefix(name, "scrape_") || strings.HasPrefix(name, "ALERTS") {
			continue // Prometheus's own
		}
		if metrics[name].labels == nil {
			if len(metadata[name]) == 0 {
				p.t.Fatalf("Prometheus knows no type for %s", name)
			}
			metrics[name] = metric{metadata[name][0].Type, map[string][]string{}}
		}
		maps.DeleteFunc(labels, func(label, _ string) bool { return label == "__name__" || label == "job" || label == "instance" })
		for label, value := range labels {
			metrics[name].labels[label] = append(metrics[name].labels[label], value)
		}
	}
	return metrics
}
