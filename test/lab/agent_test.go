package lab_test

import (
	"testing"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

func TestAnAgentStaysOnItsMachine(t *testing.T) {
	l := lab.New(t)
	cp := l.StartControlPlane(lab.ControlPlaneOptions{Servers: 1})
	backend, worker, other := cp.Servers[0].Backend(), l.NewMachine("worker"), l.NewMachine("other")
	agent, dialer := worker.StartAgent(lab.AgentOptions{Kubeconfig: cp.Kubeconfig(backend)}), worker.StartDialer()
	agent.WaitState(model.Active, backend)
	agent.WaitReady()

	if got := dialer.Dial(lab.Loopback4, 1)[0]; got.PeerName != lab.Loopback4 || got.Peer != backend {
		t.Errorf("a dial does not tell the VIP from the real peer: %+v", got)
	}
	if got := agent.Metric("apivip_backend_state", `state="active"`); got != 1 {
		t.Errorf("the metrics have %v active backends", got)
	}
	expect(t, other.StartDialer(), lab.Loopback4, lab.Refused)

	worker.Reboot()
	dialer = worker.StartDialer()
	expect(t, dialer, lab.Loopback4, lab.Refused)
	agent.Start()
	agent.WaitReady()
	expect(t, dialer, lab.Loopback4, lab.OK)

	agent.Stop()
	if _, err := worker.Apivip("uninstall"); err != nil {
		t.Fatal(err)
	}
	expect(t, dialer, lab.Loopback4, lab.Refused)
}
