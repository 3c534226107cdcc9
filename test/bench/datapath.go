package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/apivip/apivip/controlplane/datapath"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/test/lab"
)

// path is one way to the server.
type path struct {
	name     string
	from     *lab.Host
	address  netip.AddrPort
	readings []reading
}

func datapathFlags(flags *flag.FlagSet) func(lab.T) {
	rounds := 15
	boundedVar(flags, &rounds, "rounds", 1, 100, strconv.Atoi, "how often to measure each contender")
	return func(t lab.T) { compareDatapaths(t, rounds) }
}

func compareDatapaths(t lab.T, rounds int) {
	// Waking another CPU takes longer than a whole round trip, and varies more.
	// On one CPU the figures show the work that each path takes.
	if err := pinToOneCPU(); err != nil {
		t.Fatalf("keep to one CPU: %v", err)
	}
	l := lab.New(t)
	server := l.NewMachine("server")
	backends := []netip.AddrPort{server.StartEcho(server.AddrPort(lab.IPv4, 7)).Address}

	// The others get a machine without hooks, so as not to pay for ours.
	plain, hooked := l.NewMachine("plain"), l.NewMachine("hooked")
	for _, m := range []*lab.Machine{plain, hooked} {
		// Ports held in TIME_WAIT would slow connect down, and most on the busier machine.
		m.Run("sh", "-c", "echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets")
	}
	steer(t, hooked, model.Route{VIP: lab.Loopback4, Kind: model.LoopbackVIP, Node: backends})
	viaNginx := plain.StartNginx(netip.MustParseAddrPort("127.0.0.1:8001"), backends)
	viaHAProxy := plain.StartHAProxy(netip.MustParseAddrPort("127.0.0.1:8002"), backends, lab.HAProxyUnchecked)
	paths := []*path{
		{name: "direct", from: &plain.Host, address: backends[0]},
		{name: "direct, past the hooks", from: &hooked.Host, address: backends[0]},
		{name: "apivip", from: &hooked.Host, address: lab.Loopback4},
		{name: "nginx", from: &plain.Host, address: viaNginx.Address},
		{name: "HAProxy", from: &plain.Host, address: viaHAProxy.Address},
	}

	takeTurns(t, paths, rounds)

	t.Logf("\nPlain TCP to one echo server across veth, all on one CPU, on Linux %s.",
		strings.TrimSpace(plain.Run("uname", "-r")))
	t.Logf("Medians of %d interleaved rounds, ± half the interquartile range, and × direct.\n", rounds)
	t.Logf("%s", datapathTable(paths))
}

// takeTurns takes a reading of each path in each round.
func takeTurns(t lab.T, paths []*path, rounds int) {
	self, err := os.Executable()
	if err != nil {
		t.Fatalf("find this program: %v", err)
	}
	for round := range rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, rounds)
		for turn := range paths {
			p := paths[(round+turn)%len(paths)] // none is always first
			output := p.from.Run(self, meterCommand, p.address.String())
			var result reading
			if err := json.Unmarshal([]byte(output), &result); err != nil {
				t.Fatalf("read the result for %s: %v", p.name, err)
			}
			p.readings = append(p.readings, result)
		}
	}
}

// steer attaches apivip's programs to a machine and gives them a route, as the
// agent would. The agent itself carries no traffic.
func steer(t lab.T, m *lab.Machine, route model.Route) {
	pins, err := loader.Open(m.BPFFS)
	if err != nil {
		t.Fatalf("load the programs: %v", err)
	}
	defer pins.Close()
	m.Do(func() {
		var kernel *datapath.Datapath
		if kernel, err = datapath.New(pins.Maps()); err == nil {
			err = errors.Join(kernel.Apply([]model.Route{route}), pins.Attach(m.Cgroup))
		}
	})
	if err != nil {
		t.Fatalf("make %s a VIP: %v", route.VIP, err)
	}
}

// datapathTable compares each path with the first.
func datapathTable(paths []*path) string {
	columns := []struct {
		title, unit string
		value       func(reading) float64
	}{
		{"connect + first byte", "µs", func(r reading) float64 { return r.Connect.Seconds() * 1e6 }},
		{"round trip", "µs", func(r reading) float64 { return r.RoundTrip.Seconds() * 1e6 }},
		{"bulk, each way", "MB/s", func(r reading) float64 { return bulkBytes / 1e6 / r.Bulk.Seconds() }},
	}
	titles := []string{""}
	for _, column := range columns {
		titles = append(titles, column.title)
	}
	rows := [][]string{titles}
	for _, p := range paths {
		cells := []string{p.name}
		for _, column := range columns {
			own, direct := summarize(p.readings, column.value), summarize(paths[0].readings, column.value)
			cells = append(cells, fmt.Sprintf("%4.0f %s ±%2.0f%%  %.2f×",
				own.median, column.unit, 100*own.spread, own.median/direct.median))
		}
		rows = append(rows, cells)
	}
	return table(rows)
}
