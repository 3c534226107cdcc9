package main

import (
	"flag"
	"fmt"
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

func guestsFlags(flags *flag.FlagSet) func(lab.T) {
	period := 45 * time.Second
	periodVar(flags, &period)
	offloads := flags.Bool("offloads", true, "let the guests leave checksums and segmentation to their link")
	return func(t lab.T) {
		pinToOneCPU(t)
		for _, wiring := range []lab.Wiring{lab.OnVeth, lab.OnTap} {
			compareGuests(t, wiring, *offloads, period)
		}
	}
}

func compareGuests(t lab.T, wiring lab.Wiring, offloads bool, period time.Duration) {
	l := lab.New(t)
	server := l.NewMachine("server")
	backend, vip := server.StartEcho(server.AddrPort(lab.IPv4, echoPort)).Address, lab.ServiceAddress(lab.IPv4)

	var paths []*path
	add := func(name string, wanted model.PacketPath, to netip.AddrPort) {
		node := l.NewMachine(fmt.Sprint("node", len(paths)))
		guest := node.NewGuest("guest", wiring)
		skipTimeWait(&guest.Host)
		if !offloads {
			guest.StopOffloading()
		}
		if wanted.Used() {
			backends := []netip.AddrPort{backend}
			steer(t, node, model.Route{VIP: vip, Kind: model.ServiceVIP, Node: backends, Pods: backends})
			applyPacketPath(t, node, wanted)
		}
		paths = append(paths, &path{name: name, node: node, from: &guest.Host, meter: echoMeterArgs(to)})
	}
	links := []string{lab.GuestLinks}
	add("direct", model.PacketPath{}, backend)
	add("direct again, for the noise", model.PacketPath{}, backend)
	add("to the VIP, TC", model.PacketPath{Interfaces: links}, vip)
	add("to the VIP, XDP", model.PacketPath{Interfaces: links, XDP: true}, vip)
	add("not for a VIP, past TC", model.PacketPath{Interfaces: links}, backend)
	add("not for a VIP, past XDP", model.PacketPath{Interfaces: links, XDP: true}, backend)
	add("not for a VIP, past rescue", model.PacketPath{Rescue: true}, backend)

	takeTurns(t, paths, period, echoRounds)
	t.Logf("\nPlain TCP from a namespace on a %s (offloads: %v), through a node that masquerades, all on one CPU, on Linux %s.",
		wiring, offloads, kernelRelease())
	t.Logf("%s", pathsReport(paths, connectTime, roundTrip, throughput))
}
