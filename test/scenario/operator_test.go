package scenario_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/apivip/apivip/controlplane/api/rootsocket"
	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

// A set-up step has left one kubeconfig pointing at a single server.
func TestBypassIsNamed(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	c.startAgent(lab.AgentOptions{})
	server := c.Servers[0]
	beside := c.startAgentOn(server.Machine, lab.AgentOptions{})
	straight := lab.ClientOptions{Kubeconfig: c.Kubeconfig(server.Backend())}
	onNode, inPod := c.StartClient(c.worker, straight), c.StartClient(c.worker.NewPod("pod"), straight)
	lab.Clients{onNode, inPod, c.StartClient(c.worker, c.load()), c.StartClient(server.Machine, straight)}.WaitWorking()

	var want []status.Bypasser
	for _, client := range []*lab.Client{onNode, inPod} {
		want = append(want, status.Bypasser{PID: client.Pid(), Command: "apiclient", Backend: server.Backend(), Sockets: 1, Reason: problem.Direct.Code})
	}
	c.Eventually(soon, func() error {
		got := c.agent.Status().Bypassing
		for i := range got {
			got[i].Meaning, got[i].Remedy = "", ""
		}
		return equal("bypassing", fmt.Sprint(got), fmt.Sprint(want))
	})
	c.must(equal("the metric", c.agent.Metric("apivip_bypassing_connections", `command="apiclient"`), 2))
	c.must(equal("bypassing on the server's own machine", len(beside.Status().Bypassing), 0))

	c.agent.Stop()
	inPod.Close()
	out := c.apivip("status")
	c.must(equal("named with no agent: "+out, strings.Contains(out, fmt.Sprintf("apiclient[%d]", onNode.Pid())), true))
	c.must(equal("processes named: "+out, strings.Count(out, "apiclient["), 1))
}

func TestForget(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	c.startAgent(lab.AgentOptions{})
	stays, goes := c.Servers[0], c.Servers[1]
	c.wantRefusal("would come straight back", "forget", goes.Backend().String())
	c.wantRefusal("no backend has that address", "forget", "192.0.2.99")
	c.wantRefusal("not an IP address", "forget", "cp-b")

	t.Log("another user is refused, whatever the file's mode")
	c.wantOnlyRootToForget(goes)

	c.MoveLeader(stays)
	c.Decommission(goes)
	c.Eventually(2*soon, func() error {
		_, err := c.worker.Apivip("forget", goes.Backend().Addr().String())
		return err
	})

	c.must(equal("backends", len(c.agent.Status().Backends), 1))
	c.Eventually(soon, func() error {
		_, memory, err := state.Open(c.worker.StateDir)
		return errors.Join(err, equal("backends on disk", len(memory.Backends), 1))
	})
	c.agent.Kill()
	c.wantRefusal("no agent is running", "forget", stays.Backend().String())
}

func (c *cluster) wantOnlyRootToForget(about *lab.Server) {
	c.t.Helper()
	c.must(os.Chmod(c.worker.StateDir, 0o755))
	c.must(os.Chmod(filepath.Join(c.worker.StateDir, rootsocket.File), 0o666))
	// By descriptors, as that user may not walk the paths to them.
	var files []*os.File
	path, err := programs.Apivip()
	c.must(err)
	for _, name := range []string{path, c.worker.StateDir} {
		file, err := os.Open(name)
		c.must(err)
		defer file.Close()
		files = append(files, file)
	}
	cmd := c.worker.Command(path, "forget", about.Backend().String(), "--state-dir=/proc/self/fd/4")
	cmd.Path, cmd.ExtraFiles = "/proc/self/fd/3", files
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	process := c.worker.StartCommand(cmd)
	if err := process.Wait(); err == nil || !strings.Contains(process.Log(), "only root may use the agent's control socket") {
		c.t.Fatalf("got %v: %s", err, process.Log())
	}
}
