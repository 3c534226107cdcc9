package lab_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/test/lab"
)

func TestOneWayFaultsSpareOtherPaths(t *testing.T) {
	l := lab.New(t)
	server, victim, other := l.NewMachine("server"), l.NewMachine("victim"), l.NewMachine("other")
	echo, fromVictim, fromOther := server.StartEcho(server.AddrPort(lab.IPv4, 80)).Address, victim.StartDialer(), other.StartDialer()

	undo := server.LosePackets(50, victim)
	batch := lab.DialOptions{To: echo, Count: 100, Concurrent: true, Timeout: 900 * time.Millisecond}
	if lost, spared := len(fromVictim.DialWith(batch).Failed()), len(fromOther.DialWith(batch).Failed()); lost < 25 || lost > 75 || spared > 0 {
		t.Errorf("of 100 dials, %d failed on the lossy path and %d on the other", lost, spared)
	}
	undo()

	undo = server.DelayPackets(brief, victim)
	if late, spared := fromVictim.Dial(echo, 1)[0], fromOther.Dial(echo, 1)[0]; late.Outcome != lab.OK || late.Took < brief || spared.Outcome != lab.OK {
		t.Errorf("on the slow path %+v, and on the other %+v", late, spared)
	}
	undo()

	undo = victim.DropDials()
	expect(t, fromVictim, echo, lab.TimedOut)
	expect(t, fromOther, echo, lab.OK)
	undo()

	undo = server.DropLargePackets(1300, victim)
	streamer := victim.StartDialer()
	if got := streamer.DialWith(lab.DialOptions{To: echo, Stream: true})[0]; got.Outcome != lab.OK {
		t.Fatalf("a handshake, whose packets are small: %s", got.Outcome)
	}
	received := func(least int64) func() error {
		return func() error {
			if got := streamer.Dials()[0].Received; got < least {
				return fmt.Errorf("%d bytes have come back", got)
			}
			return nil
		}
	}
	time.Sleep(brief)
	if received(16<<10)() == nil {
		t.Errorf("large packets pass")
	}
	undo()
	l.Eventually(10*time.Second, received(16<<10))
}

func TestRenumberedMachineDialsFromItsNewAddress(t *testing.T) {
	l := lab.New(t)
	server, worker := l.NewMachine("server"), l.NewMachine("worker")
	pod, fromServer := worker.NewPod("pod"), server.StartDialer()
	old := worker.AddrPort(lab.IPv4, 80)
	expect(t, fromServer, old, lab.Refused)

	worker.Renumber()

	expect(t, fromServer, old, lab.TimedOut)
	for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
		echo := server.StartEcho(server.AddrPort(family, 80)).Address
		if got := worker.Dial(echo, 1)[0]; got.Outcome != lab.OK || got.Local.Addr() != worker.Addr(family) {
			t.Errorf("from %s: %+v", worker.Addr(family), got)
		}
		expect(t, pod.StartDialer(), echo, lab.OK)
	}
}

func TestFaultsOfAnAPIServerThatStaysReady(t *testing.T) {
	l := lab.New(t)
	cp := l.StartControlPlane(lab.ControlPlaneOptions{Servers: 1})
	server, worker := cp.Servers[0], l.NewMachine("worker")
	cp.GrantShippedRoles()
	agent := cp.AgentKubeconfig(lab.WorkerAccount, server.Backend())
	wantAgentGets := func(answer string) {
		t.Helper()
		l.Eventually(time.Minute, func() error {
			output, err := worker.Kubectl(agent, "get", "--raw", "/api/v1/nodes")
			if got := fmt.Sprint(output, err); !strings.Contains(got, answer) {
				return errors.New(got)
			}
			return nil
		})
	}
	timeReads := func() time.Duration {
		began := time.Now()
		for range 5 {
			if _, err := server.Admin().CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); err != nil {
				t.Fatal(err)
			}
		}
		return time.Since(began)
	}

	client := cp.StartClient(worker, lab.ClientOptions{Kubeconfig: cp.Kubeconfig(server.Backend())})
	client.WaitWorking()
	undo := server.DropSYNs()
	expect(t, worker.StartDialer(), server.Backend(), lab.TimedOut)
	client.WaitWorking()
	undo()
	client.Close()

	undo = server.APIServer.LimitCPU(1)
	limited := timeReads()
	undo()
	if free := timeReads(); limited < 2*free {
		t.Errorf("the reads took %v with 1%% of a core, and %v with no limit", limited, free)
	}

	undo = cp.AddDeadWebhook(3 * time.Second)
	began := time.Now()
	cp.RegisterNode(worker, nil)
	if took := time.Since(began); took < 3*time.Second {
		t.Errorf("a write took only %v", took)
	}
	undo()

	wantAgentGets("NodeList")
	undo = cp.RevokeRoles()
	wantAgentGets("Forbidden")
	undo()
	wantAgentGets("NodeList")
	cp.FillPriorityLevel()() // which waits for a 429
	wantAgentGets("NodeList")
	cp.RecreateServiceAccounts()
	cp.WaitTokensRejected()
	cp.RotateTokens()
	wantAgentGets("NodeList")

	server.RestartAPIServer(server.DeadAuditFlags()...)
	server.WaitReady()
	if _, err := server.Admin().CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); !apierrors.IsInternalError(err) {
		t.Errorf("with a dead audit webhook, a list got %v", err)
	}
}
