package scenario_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

func (c *cluster) nextRelease() string {
	c.t.Helper()
	binary, err := programs.NextRelease()
	c.must(err)
	return binary
}

// keepDialling dials both VIPs without a pause, and returns a function that stops
// it and returns the dials.
func (c *cluster) keepDialling() (stop func() lab.Dials) {
	dialer := c.worker.StartDialer()
	done, result := make(chan struct{}), make(chan lab.Dials, 1)
	halt := sync.OnceValue(func() lab.Dials {
		close(done)
		return <-result
	})
	c.t.Cleanup(func() { halt() })
	go func() {
		var dials lab.Dials
		defer func() { result <- dials }()
		for deadline := time.Now().Add(5 * time.Minute); len(dials) < 100_000 && time.Now().Before(deadline); {
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
				dials = append(append(dials, dialer.Dial(loopback, 1)...), dialer.Dial(c.Service(), 1)...)
			}
		}
	}()
	return halt
}

// waitOneProgramOnConnect allows for the kernel, which detaches a link a little after its pin is removed.
func (c *cluster) waitOneProgramOnConnect() {
	c.t.Helper()
	c.Eventually(soon, func() error { return equal("programs on the connect hook", c.worker.ProgramsOnConnect(), 1) })
}

// releasedLayout is that of programs.Released.
const releasedLayout = 1

// wantVictimMoved partitions a server, and expects each of its clients to be found and reset.
func (c *cluster) wantVictimMoved(clients lab.Clients) {
	c.t.Helper()
	victim := c.Servers[0]
	stuck := clients.On(victim)
	c.worker.Partition(victim.Machine)
	c.waitMoved(stuck, victim)
	c.must(equal("processes reset", len(c.waitEviction(c.agent, victim).Processes), len(stuck)))
}

func TestUpgradeAndRollback(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	released, err := programs.Released()
	c.must(err)
	releases := map[int]string{releasedLayout: released, maps.Layout: ""}
	c.startAgent(lab.AgentOptions{Binary: released})
	c.waitSaved(c.Backends()...)
	clients := c.startClients(c.worker)
	stop := c.keepDialling()

	start := func(layout int) {
		c.agent.Kill()
		c.agent.Options.Binary = releases[layout]
		c.agent.Start()
	}
	layouts := func() string {
		dirs, err := filepath.Glob(filepath.Join(c.worker.BPFFS, "*"))
		c.must(err)
		return fmt.Sprint(dirs)
	}
	dirOf := func(layout int) string { return filepath.Join(c.worker.BPFFS, fmt.Sprint("v", layout)) }
	finish := func(layout int) {
		t.Helper()
		start(layout)
		c.agent.WaitReady()
		c.Eventually(soon, func() error { return equal("layouts", layouts(), "["+dirOf(layout)+"]") })
		c.waitOneProgramOnConnect()
	}

	t.Log("forwards and back")
	finish(maps.Layout)
	finish(releasedLayout)

	t.Log("killed half way, and carried on by either release")
	random := rand.New(rand.NewPCG(1, 1))
	current := releasedLayout
	for i := range 12 {
		other := maps.Layout + releasedLayout - current
		start(other)
		// From its first pin, or its first link, it is done within milliseconds.
		mark := filepath.Join(dirOf(other), []string{"maps", "links"}[i%2])
		for deadline := time.Now().Add(soon); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
			if _, err := os.Stat(mark); err == nil {
				break
			}
		}
		time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
		current = []int{current, other}[random.IntN(2)]
		finish(current)
	}
	finish(maps.Layout)

	dials := stop()
	t.Logf("%d dials", len(dials))
	c.must(equal("failed dials", fmt.Sprint(dials.Failed()), "[]"))
	c.must(equal("redials", c.wantUnharmed(clients).Dials, 0))

	t.Log("a connection that the last release steered can still be moved")
	c.wantVictimMoved(clients)
}

func TestCommandsReadTheLastReleasesPins(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	released, err := programs.Released()
	c.must(err)
	c.startAgent(lab.AgentOptions{Binary: released})
	client := c.StartClient(c.worker, lab.ClientOptions{Kubeconfig: c.Kubeconfig(loopback), Informers: 1, GetsPerSecond: 2})
	client.WaitWorking()
	c.agent.Stop()

	shown, _ := c.worker.Apivip("status") // it fails, since no agent answers
	c.must(equal("the VIP is in "+shown, strings.Contains(shown, loopback.String()), true))
	_, err = c.worker.Apivip("uninstall")
	c.must(equal(fmt.Sprint("the client is named in ", err), strings.Contains(fmt.Sprint(err), "apiclient"), true))

	t.Log("an agent that only observes keeps the old programs' lease")
	c.agent.Options.Binary, c.agent.Options.Config = "", configOf("mode: observe")
	c.agent.Start()
	lease, err := ebpf.LoadPinnedMap(filepath.Join(c.worker.BPFFS, "v1/maps/apivip_node"), nil)
	c.must(err)
	defer lease.Close()
	before, err := lease.LookupBytes(uint32(0))
	c.must(err)
	c.Eventually(soon, func() error {
		now, err := lease.LookupBytes(uint32(0))
		return errors.Join(err, equal("it is renewed", !bytes.Equal(now, before), true))
	})

	c.agent.Stop()
	_, err = c.worker.Apivip("uninstall", "--force")
	c.must(errors.Join(err, equal("programs on the hook", c.worker.ProgramsOnConnect(), 0)))
}

func TestTheLastReleaseMovesConnectionsAfterARollback(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	released, err := programs.Released()
	c.must(err)
	c.startAgent(lab.AgentOptions{})
	c.waitSaved(c.Backends()...)
	clients := c.startClients(c.worker)

	c.agent.Options.Binary = released
	c.agent.Restart()
	c.agent.WaitReady()
	c.waitInUse(c.agent, c.Backends()...)

	c.must(equal("redials", c.wantUnharmed(clients).Dials, 0))
	c.wantVictimMoved(clients)
}
