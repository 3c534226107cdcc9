package discovery

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/fakeapi"
)

func TestClusterInfoCannotExpand(t *testing.T) {
	const server, valid = "https://192.0.2.100:6443", "clusters: [{cluster: {server: 'https://192.0.2.100:6443'}}]\n"
	nested := "a0: &a0 [x, x]\n"
	for i := range 40 {
		nested += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, c := range map[string]struct{ text, want string }{
		"plain":              {valid, server},
		"JSON":               {`{"clusters": [{"cluster": {"server": "` + server + `"}}]}`, server},
		"by an alias":        {"a: &a {cluster: {server: '" + server + "'}}\nclusters: [*a]", server},
		"empty":              {"", ""},
		"two clusters":       {"clusters: [{cluster: {server: a}}, {cluster: {server: b}}]", ""},
		"many aliases":       {fmt.Sprintf("%sa: &a %s\nb: [%s]", valid, strings.Repeat("x", 30_000), strings.Repeat("*a,", 10_000)), server},
		"nested aliases":     {valid + nested, server},
		"an alias of itself": {"clusters: &a [*a]", ""},
		"repeated keys":      {valid + strings.Repeat("a:\n", 20_000), server},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got, err := serverIn(c.text)
		runtime.ReadMemStats(&after)
		cost := (after.TotalAlloc - before.TotalAlloc) >> 20
		if got != c.want || err != nil || cost > 20 {
			t.Errorf("%s: got %q and %v, for %d MiB", name, got, err, cost)
		}
	}
	if _, err := serverIn(valid + strings.Repeat("\n", maxClusterInfo)); !errors.As(err, new(client.LimitError)) {
		t.Errorf("past the limit: %v", err)
	}
	if _, err := serverIn("clusters: ["); err == nil {
		t.Error("what is not YAML passes for a cluster with no endpoint")
	}
}

func manyIPs(count int) (ips []string) {
	for i := range count {
		ips = append(ips, fmt.Sprintf("198.18.%d.%d", i/250, 1+i%250))
	}
	return ips
}

func TestAnotherSliceCannotCrowdOutTheAPIServers(t *testing.T) {
	const port = `{"name": "https", "port": 6443}`
	h := listen(t, Cluster.endpoints, api{getSlices: fakeapi.Collection(sliceList(
		slice("junk", port, `{"addresses": ["`+strings.Join(manyIPs(1000), `", "`)+`"]}`),
		slice("kubernetes", port, `{"addresses": ["192.0.2.1"]}`),
	), nil)})
	if got := fakeapi.Next(t, h.events); !strings.Contains(got, "192.0.2.1:6443") || strings.Count(got, ":6443") != maxListed {
		t.Errorf("got %d addresses: %.200s", strings.Count(got, ":6443"), got)
	}
	if got := fakeapi.Next(t, h.warnings); !strings.Contains(got, "past the limit of 256 addresses") {
		t.Errorf("the warning is %s", got)
	}
}

func TestAServicesEndpointsAreLimited(t *testing.T) {
	long := &discoveryv1.EndpointSlice{Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}}}
	for ips := range slices.Chunk(manyIPs(maxListed+1), 1) {
		long.Endpoints = append(long.Endpoints, discoveryv1.Endpoint{Addresses: ips})
	}
	event, err := nominate(model.Pool{}, []*discoveryv1.EndpointSlice{long})
	if len(event.Backends) != maxListed || !errors.As(err, new(client.LimitError)) {
		t.Errorf("got %d addresses and %v", len(event.Backends), err)
	}
}

func TestADNSAnswerPastTheLimitIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sowing
		s.answer(nil, "192.0.2.2")
		go s.run(t.Context(), config.Seed{Host: "cp", Port: 2})
		s.expect(t, 0, "[{seed []} {seed [192.0.2.2:2]}]", "<nil>")
		s.answer(nil, manyIPs(dns.MaxAddresses+1)...)
		s.expect(t, resolveEvery, "[]", "the DNS answer for cp is past the limit of 64 addresses")
	})
}
