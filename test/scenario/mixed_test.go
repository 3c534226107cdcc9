package scenario_test

import (
	"testing"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

// Agents of this build and of the last release report to each other, and take over each other's state.
func TestHalfUpgraded(t *testing.T) {
	released, err := programs.Released()
	if err != nil {
		t.Fatal(err)
	}
	t.Parallel()
	for name, reporters := range map[string]string{"the control plane goes first": "", "the workers go first": released} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, lab.ControlPlaneOptions{NoEtcdFailover: reporters != released}) // the last release has none
			config := configOf("drainWindow: 6s")
			c.startAgent(lab.AgentOptions{Binary: released, Config: config})
			for _, s := range c.Servers {
				options := s.HeartbeatOptions()
				options.Binary = reporters
				c.beside = append(c.beside, s.StartAgent(options))
			}
			c.WaitReporting(c.beside...)
			c.waitSaved(c.Backends()...)
			clients := c.startClients(c.worker)
			changeWorker := func(binary string) {
				c.agent.Options.Binary = binary
				c.agent.Restart()
				c.agent.WaitReady()
				for _, warning := range c.agent.Status().Warnings {
					c.must(equal("a warning of its state", warning.Code == "state-unreadable", false))
				}
			}
			if reporters == released {
				changeWorker("")
			}
			c.agent.WaitHeartbeats(c.Backends()...)
			drained, victim := c.Leader(), c.Followers()[0]

			c.ageWatches(clients)
			c.annotateNode(drained.Name, model.DrainAnnotation, "true")
			c.waitMoved(clients, drained)
			c.annotateNode(drained.Name, model.DrainAnnotation, "false")
			c.waitInUse(c.agent, c.Backends()...)

			held := c.worker.StartDialer()
			held.DialWith(lab.DialOptions{To: c.Service(), Count: len(c.Servers), Hold: true})
			victim.RemoveMember()
			c.agent.WaitState(model.Removed, victim.Backend())
			c.must(equal("force", c.waitEviction(c.agent, victim).Force, model.Hard))
			c.waitMoved(clients, victim)

			c.Notef("the other build takes over, and finds the removal in the state file")
			c.waitSavedText(`"removed": true`)
			changeWorker(reporters)
			c.must(c.agent.InState(model.Removed, victim.Backend()))
			clients.WaitWorking()
		})
	}
}
