package main

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/packet"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/test/lab"
)

func guestsFlags(flags *flag.FlagSet) func(lab.T) {
	rounds := 31
	boundedVar(flags, &rounds, "rounds", 1, 300, strconv.Atoi, "how often to measure each contender")
	offloads := flags.Bool("offloads", true, "let the guests leave checksums and segmentation to their link")
	return func(t lab.T) {
		if err := pinToOneCPU(); err != nil {
			t.Fatalf("keep to one CPU: %v", err)
		}
		for _, wiring := range []lab.Wiring{lab.OnVeth, lab.OnTap} {
			compareGuests(t, wiring, *offloads, rounds)
		}
	}
}

func compareGuests(t lab.T, wiring lab.Wiring, offloads bool, rounds int) {
	l := lab.New(t)
	server := l.NewMachine("server")
	backend, vip := server.StartEcho(server.AddrPort(lab.IPv4, 7)).Address, lab.ServiceAddress(lab.IPv4)

	var paths []*path
	add := func(name string, wanted model.PacketPath, to netip.AddrPort) {
		// A node to each, so that none has a fuller conntrack table than another.
		node := l.NewMachine(fmt.Sprint("node", len(paths)))
		guest := node.NewGuest("guest", wiring)
		guest.Run("sh", "-c", "echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets")
		if !offloads {
			guest.StopOffloading()
		}
		if wanted.Used() {
			backends := []netip.AddrPort{backend}
			steer(t, node, model.Route{VIP: vip, Kind: model.ServiceVIP, Node: backends, Pods: backends})
			wire(t, node, wanted)
		}
		paths = append(paths, &path{name: name, from: &guest.Host, address: to})
	}
	links := []string{lab.GuestLinks}
	add("direct", model.PacketPath{}, backend)
	add("direct again, for the noise", model.PacketPath{}, backend)
	add("to the VIP, TC", model.PacketPath{Interfaces: links}, vip)
	add("to the VIP, XDP", model.PacketPath{Interfaces: links, XDP: true}, vip)
	add("not for a VIP, past TC", model.PacketPath{Interfaces: links}, backend)
	add("not for a VIP, past XDP", model.PacketPath{Interfaces: links, XDP: true}, backend)
	add("not for a VIP, past rescue", model.PacketPath{Rescue: true}, backend)

	takeTurns(t, paths, rounds)
	t.Logf("\nPlain TCP from a namespace on a %s (offloads: %v), through a node that masquerades, all on one CPU, on Linux %s.",
		wiring, offloads, strings.TrimSpace(server.Run("uname", "-r")))
	t.Logf("Medians of %d interleaved rounds, ± half the interquartile range, and × direct.\n", rounds)
	t.Logf("%s", datapathTable(paths))
}

// wire sets up a machine's packet path, as the agent would.
func wire(t lab.T, m *lab.Machine, wanted model.PacketPath) {
	pins, err := loader.Open(m.BPFFS)
	if err != nil {
		t.Fatalf("load the programs: %v", err)
	}
	defer pins.Close()
	m.Do(func() {
		kernel := packet.Path{Pins: pins}
		err = errors.Join(kernel.Apply(wanted, []string{m.Cgroup}), kernel.Close())
	})
	if err != nil {
		t.Fatalf("set up the packet path: %v", err)
	}
}
