package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/local"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/test/lab"
)

const clientsToCut = 10

func cutsFlags(flags *flag.FlagSet) func(lab.T) {
	rounds := 20
	boundedVar(flags, &rounds, "rounds", 1, 100, strconv.Atoi, fmt.Sprint("how often to cut the ", clientsToCut, " clients"))
	drain := flags.Bool("drain", false, "drain clients that write, in place of cutting at once those that read")
	blind := flags.Bool("blind", false, "with -drain: cut at any moment, as at a drain's deadline, to show what the guess is worth")
	return func(t lab.T) { measureCuts(t, rounds, *drain, *blind) }
}

// cutter has clients on a node, in its pods and in its guests, and moves them from one server to the other.
type cutter struct {
	t       lab.T
	cp      *lab.ControlPlane
	node    *lab.Machine
	sockets sockets.Node
	clients lab.Clients
	on      int // the server that they are on
}

func measureCuts(t lab.T, rounds int, drain, blind bool) {
	l := lab.New(t)
	c := &cutter{t: t, cp: l.StartControlPlane(lab.ControlPlaneOptions{Servers: 2}), node: l.NewMachine("node")}
	load := lab.ClientOptions{Kubeconfig: c.cp.Kubeconfig(c.cp.Service()), Informers: 2, GetsPerSecond: 20, Overlap: true, Lifetime: time.Hour}
	if drain {
		load.GetsPerSecond, load.Overlap, load.WritesPerSecond, load.PrivateWrites = 2, false, 5, true
	}
	c.start(load)

	rows := [][]string{{"", "cuts", "GETs", "failed", "of those, begun to be answered", "writes", "failed", "relists", "left at the server"}}
	for _, cores := range []string{"idle", "busy", "starved"} {
		switch cores {
		case "busy":
			occupy(c.node, time.Hour)
		case "starved":
			c.starve()
		}
		c.clients.Reset()
		cuts, leaked := 0, 0
		for range rounds {
			cut, left := c.move(drain && !blind)
			cuts, leaked = cuts+cut, leaked+left
		}
		seen := c.clients.Stats()
		t.Logf("%s: %v", cores, seen)
		row := []string{cores}
		for _, n := range []int{cuts, seen.Gets, seen.FailedGets, seen.CutAnswers, seen.Writes, seen.FailedWrites, seen.Relists, leaked} {
			row = append(row, strconv.Itoa(n))
		}
		rows = append(rows, row)
	}
	t.Logf("\n%d client-go processes on a node, in pods and in guests. Each makes %d GETs and %d writes a second, and runs two informers.\n\n%s",
		clientsToCut, load.GetsPerSecond, load.WritesPerSecond, table(rows))
}

// starve leaves the clients, and this process in the agent's place, a tenth of a loop's weight each.
func (c *cutter) starve() {
	for _, client := range c.clients {
		client.SetNiceness(agentNiceness)
	}
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		err = errors.Join(err, unix.Setpriority(unix.PRIO_PROCESS, id, agentNiceness))
	}
	if err != nil {
		c.t.Fatalf("lower this process's priority: %v", err)
	}
}

func (c *cutter) route() {
	only := []netip.AddrPort{c.cp.Servers[c.on].Backend()}
	steer(c.t, c.node, model.Route{VIP: c.cp.Service(), Kind: model.ServiceVIP, Node: only, Pods: only})
}

func (c *cutter) start(load lab.ClientOptions) {
	places := []lab.Place{c.node, c.node.NewPod("pod"), c.node.NewGuest("guest", lab.OnVeth)}
	c.route()
	applyPacketPath(c.t, c.node, model.PacketPath{Interfaces: []string{lab.GuestLinks}})
	maps, err := loader.Inspect(c.node.BPFFS)
	if err != nil {
		c.t.Fatalf("open the maps: %v", err)
	}
	c.t.Cleanup(func() { maps.Close() })
	c.sockets = sockets.Node{Maps: maps, Cgroup: c.node.Cgroup, Pins: c.node.BPFFS}
	for i := range clientsToCut {
		c.clients = append(c.clients, c.cp.StartClient(places[i%len(places)], load))
	}
	c.clients.WaitWorking()
}

// noSlowRequest stands in for the heartbeats. These clients are never silent, so the drain has to guess.
func noSlowRequest(netip.AddrPort) sockets.Evidence {
	return sockets.Evidence{Sampled: true, Quick: true}
}

// move returns how many connections it cut, and how many of the node's the server still has.
func (c *cutter) move(drain bool) (cut, left int) {
	time.Sleep(2 * settle) // an informer pauses before it watches again
	old := c.cp.Servers[c.on]
	c.on = 1 - c.on
	c.route()
	var (
		cuts     []sockets.Cut
		err      error
		target   = sockets.To(old.Backend())
		leftover map[netip.Addr]int
	)
	c.node.Do(func() {
		if drain {
			var moves sockets.Moves
			moves, err = c.sockets.Move(context.Background(), target, sockets.Policy{Spread: model.DrainWindow / 2, Deadline: time.Now().Add(model.DrainWindow * 7 / 8), Drain: true, Evidence: noSlowRequest})
			cuts = moves.Cuts
		} else {
			cuts, err = c.sockets.Reset(target)
		}
	})
	c.clients.WaitWorking()
	old.Do(func() {
		var listErr error
		leftover, listErr = local.ClientsOf([]uint16{lab.APIServerPort})
		err = errors.Join(err, listErr)
	})
	if err != nil {
		c.t.Fatalf("cut the clients of %s: %v", old, err)
	}
	return len(cuts), leftover[c.node.Addr(lab.IPv4)]
}
