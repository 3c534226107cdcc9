package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/test/lab"
)

const (
	// A watch that ends within a second with no event relists, whatever ends it.
	settle = 2 * time.Second
	// Longer than client-go's pause before a retry, and than the slowest load's period.
	stuckAfter = 2 * time.Second
	setUpTries = 3
)

// run is what one fault did to all contenders.
type run struct {
	seen [contenders]outcome
	// lastReset is the time from the fault until the last of apivip's clients on
	// the victim saw its connection cut. It is zero unless the fault strands them.
	lastReset    figure
	socketsReset int
	evictions    []status.Eviction

	// Before the fault:
	busy          busyCPUs
	getsPerSecond float64 // of all clients; less than was asked for on a machine that cannot keep up
}

// outcome is what one contender's clients saw.
type outcome struct {
	lab.ClientStats
	stuck       int     // clients that had not recovered when the window ended
	writesAsked float64 // in a roll
}

// rig is the control plane that all runs share.
type rig struct {
	t        lab.T
	lab      *lab.Lab
	cp       *lab.ControlPlane
	settings failoverSettings
	repair   func() // undoes the last run's fault; the last of all needs none
}

// run sets up again if a busy machine upset things before the fault. Once the
// fault has struck, the run counts, whatever comes of it.
func (r *rig) run(f fault) run {
	for range setUpTries {
		result, err := r.try(f)
		if err == nil {
			return result
		}
		r.t.Logf("  Before the fault, %v. Starting over.", err)
	}
	r.t.Fatalf("the cluster was not steady in %d tries: is the machine overloaded? -clients and -gets lower the load", setUpTries)
	return run{}
}

func (r *rig) try(f fault) (result run, err error) {
	cp := r.cp
	r.makeWhole()
	leader := cp.Leader()
	victim, spared := cp.Followers()[0], leader
	if f.onLeader {
		victim, spared = spared, victim
	}
	w := startWorkers(r.lab, cp, victim, spared)
	var clients [contenders]lab.Clients
	for c := range contenders {
		load := r.settings.load
		load.Kubeconfig = cp.Kubeconfig(w.addresses[c])
		clients[c] = cp.StartClients(w.machines[c], load, r.settings.clientsPerServer)
	}
	all := slices.Concat(clients[:]...)
	all.Reset()
	result.busy = measureCPUs(r.t, settle, cp.Servers, w.machines[:])
	result.getsPerSecond = float64(all.Stats().Gets) / settle.Seconds()
	if err := r.steady(leader, victim, clients); err != nil {
		w.remove()
		return result, err
	}
	stranded := clients[apivip].On(victim)
	if f.busyNode {
		saturate(w.machines[apivip], w.agent, settle+f.watched())
		time.Sleep(settle)
	}
	all.Reset()

	struck := f.inject(cp, victim)
	time.Sleep(time.Until(struck.Add(f.watched())))

	for c, group := range clients {
		result.seen[c] = outcomeOf(group)
	}
	if f.strands {
		result.lastReset = lastReset(stranded, struck)
	}
	for _, method := range []string{`method="reset"`, `method="destroyed"`} {
		result.socketsReset += int(w.agent.Metric("apivip_evicted_sockets_total", method))
	}
	result.evictions = w.agent.Status().Evictions

	w.remove()
	if f.repair != nil {
		r.repair = func() { f.repair(cp, victim) }
	}
	return result, nil
}

// steady returns why the fault would not be the one that is reported, or not the
// same for all.
func (r *rig) steady(leader, victim *lab.Server, clients [contenders]lab.Clients) error {
	if now := r.cp.Leader(); now != leader {
		return fmt.Errorf("etcd's leader moved from %s to %s", leader, now)
	}
	for c := range contenders {
		if got := len(clients[c].On(victim)); got != r.settings.clientsPerServer {
			return fmt.Errorf("%s had %d clients on %s", c, got, victim)
		}
	}
	return nil
}

func (r *rig) makeWhole() {
	if r.repair != nil {
		r.repair()
		r.repair = nil
	}
	for _, s := range r.cp.Servers {
		s.WaitReady()
	}
	r.cp.WaitListed(r.cp.Servers...) // kube-proxy knows of no others
}

func outcomeOf(clients lab.Clients) (sum outcome) {
	for _, client := range clients {
		stats := client.Stats()
		sum.ClientStats = sum.Add(stats)
		if time.Since(stats.LastSuccess) > stuckAfter {
			sum.stuck++
		}
	}
	return sum
}

// lastReset goes by the clients, as the agent knows only when it sent a reset.
func lastReset(stranded lab.Clients, struck time.Time) (last figure) {
	for _, client := range stranded {
		stats := client.Stats()
		if stats.BrokenBy != lab.Reset && stats.BrokenBy != lab.EOF {
			return figure{value: time.Since(struck).Seconds(), open: true}
		}
		last.value = max(last.value, stats.BrokenAt.Sub(struck).Seconds())
	}
	return last
}
