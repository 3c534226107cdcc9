package main

import (
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

const hookTurns = 1000

// hookCost is what a program took in one turn.
type hookCost struct{ runs, nanoseconds float64 }

// hooksReport asks the kernel what each hook takes. Its statistics slow every
// BPF program down, so they are on only for this pass.
func hooksReport(t lab.T, l *lab.Lab, server *lab.Machine) string {
	v4 := server.StartEcho(server.AddrPort(lab.IPv4, echoPort+1)).Address
	v6 := server.StartEcho(server.AddrPort(lab.IPv6, echoPort+1)).Address
	node := l.NewMachine("counted")
	skipTimeWait(&node.Host)
	steer(t, node,
		model.Route{VIP: lab.Loopback4, Kind: model.LoopbackVIP, Node: []netip.AddrPort{v4}},
		model.Route{VIP: lab.Loopback6, Kind: model.LoopbackVIP, Node: []netip.AddrPort{v6}})

	statistics, err := ebpf.EnableStats(unix.BPF_STATS_RUN_TIME)
	if err != nil {
		t.Fatalf("turn on the kernel's BPF statistics: %v", err)
	}
	defer statistics.Close()

	rows := [][]string{{"connect", "program", "runs", "each run", "all programs"}}
	for _, kind := range []struct {
		name string
		to   netip.AddrPort
	}{
		{"to a VIP, IPv4", lab.Loopback4}, {"to a VIP, IPv6", lab.Loopback6},
		{"not for a VIP, IPv4", v4}, {"not for a VIP, IPv6", v6},
	} {
		costs, first, total := hookCosts(t, node, kind.to), len(rows), 0.0
		for _, name := range slices.Sorted(maps.Keys(costs)) {
			runs := summarize(costs[name], func(c hookCost) float64 { return c.runs / connectsPerTurn }).median
			each := summarize(costs[name], func(c hookCost) float64 { return c.nanoseconds / c.runs })
			rows = append(rows, []string{"", name, fmt.Sprintf("%.1f", runs), fmt.Sprintf("%.0f ns ±%s", each.median, percent(each.spread)), ""})
			total += runs * each.median
		}
		rows[first][0], rows[first][4] = kind.name, fmt.Sprintf("%.0f ns", total)
	}
	return fmt.Sprintf("The hooks in one connection's life, by the kernel's BPF statistics: medians of %d turns of %d connections.\n", hookTurns, connectsPerTurn) +
		"Each run includes a reading of the clock.\n\n" + table(rows)
}

// hookCosts has the programs that ran, by name.
func hookCosts(t lab.T, node *lab.Machine, to netip.AddrPort) map[string][]hookCost {
	client := startMeter(t, &node.Host, echoMeterArgs(to))
	defer client.Close()
	client.Ask(connectTask, new(time.Duration)) // it makes a connection of its own at the start
	programs := attachedPrograms(t, node)
	read := func() map[string]*ebpf.ProgramStats {
		all := map[string]*ebpf.ProgramStats{}
		for name, program := range programs {
			stats, err := program.Stats()
			if err != nil {
				t.Fatalf("read the statistics of %s: %v", name, err)
			}
			all[name] = stats
		}
		return all
	}

	costs := map[string][]hookCost{}
	for range hookTurns {
		before := read()
		client.Ask(connectTask, new(time.Duration))
		for name, after := range read() {
			if runs := after.RunCount - before[name].RunCount; runs > 0 {
				costs[name] = append(costs[name], hookCost{float64(runs), float64(after.Runtime - before[name].Runtime)})
			}
		}
	}
	if len(costs) == 0 {
		t.Fatalf("the kernel counted no run of a hook in connects to %s", to)
	}
	return costs
}

func attachedPrograms(t lab.T, node *lab.Machine) map[string]*ebpf.Program {
	pins, _ := filepath.Glob(filepath.Join(node.BPFFS, "v*/links/*/*")) // the pattern is sound
	programs := map[string]*ebpf.Program{}
	for _, pin := range pins {
		program, err := programOf(pin)
		if err != nil {
			t.Fatalf("find the program of %s: %v", pin, err)
		}
		t.Cleanup(func() { program.Close() })
		name, _, _ := strings.Cut(filepath.Base(pin), "_backstop")
		programs[name] = program
	}
	return programs
}

func programOf(pin string) (*ebpf.Program, error) {
	pinned, err := link.LoadPinnedLink(pin, nil)
	if err != nil {
		return ebpf.LoadPinnedProgram(pin, nil) // a backstop has no link
	}
	defer pinned.Close()
	info, err := pinned.Info()
	if err != nil {
		return nil, err
	}
	return ebpf.NewProgramFromID(info.Program)
}
