package failover

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

func TestARestartCutsNothing(t *testing.T) {
	w := newWorld(t, 3)
	w.want(model.EtcdHome, 0)
	w.set(model.Refused, 0)
	w.run(tick)
	w.want(model.EtcdHome, 1) // the kernel does not wait for the agent
	w.run(time.Second)
	w.set(model.Hung, 0) // it listens, and is still starting
	w.run(time.Minute)
	w.set(model.Passed, 0)
	w.run(shortestStay - time.Second)
	w.want(model.EtcdAway, 1)
	w.run(2 * time.Second)
	w.want(model.EtcdHome, 0)
}

func TestAStallCountsAfterASecond(t *testing.T) {
	w := newWorld(t, 3)
	w.set(model.Hung, 0)
	w.run(stallCounts - tick)
	w.set(model.Passed, 0)
	w.run(time.Second)
	w.want(model.EtcdHome, 0)

	w.set(model.Hung, 0)
	w.run(1100 * time.Millisecond)
	w.want(model.EtcdAway, 1, 0)
}

func TestPacketLossIsWaitedOut(t *testing.T) {
	w := newWorld(t, 3)
	w.MayBeLoss = true
	w.set(model.Hung, 0)
	w.run(w.HangCounts - time.Second)
	w.want(model.EtcdHome, 0)
	w.run(2 * time.Second)
	w.want(model.EtcdAway, 1, 0)
}

func TestASharedFailureCutsNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	w := newWorld(t, 3)
	for range 200 {
		w.set(model.Hung, 0, 1, 2)
		w.run(time.Duration(random.Int64N(int64(8 * time.Second))))
		for _, i := range random.Perm(3) { // they hear of the new leader one after the other
			w.set(model.Passed, i)
			w.run(time.Duration(random.Int64N(int64(100 * time.Millisecond))))
		}
		w.run(time.Second)
		w.want(model.EtcdHome, 0)
	}
}

func TestASlowClusterIsLeftAlone(t *testing.T) {
	w := newWorld(t, 3)
	for i, e := range w.etcds {
		e.latency = time.Duration(600-50*i) * time.Millisecond
	}
	w.run(10 * time.Second)
	for range 100 {
		w.run(time.Second)
		w.want(model.EtcdHome, 0)
	}
}

func TestAMemberWithNoQuorumIsNotUsed(t *testing.T) {
	w := newWorld(t, 5)
	w.set(model.Hung, 1)
	w.run(time.Second)
	w.set(model.Refused, 0)
	w.run(time.Second)
	w.want(model.EtcdAway, 2)

	w.set(model.Hung, 2)
	w.run(1200 * time.Millisecond)
	w.want(model.EtcdAway, 3, 2)

	w.set(model.Hung, 3, 4)
	w.run(quorumLostAfter + time.Second)
	w.want(model.EtcdOff, 3, 2)
	if w.Route.Usable || !w.Status.Borrowing() || w.Cover != NoCover {
		t.Errorf("with no quorum, the route is %+v and the cover %v", w.Route, w.Cover)
	}
}

func TestRemovalIsNotWaitedOut(t *testing.T) {
	w := newWorld(t, 3)
	w.set(model.Hung, 0)
	w.etcds[1].list, w.etcds[2].list = []int{1, 2}, []int{1, 2}
	w.run(askPeriod + 5*tick)
	w.want(model.EtcdAway, 1, 0)
	if !w.Removed {
		t.Error("the removal is not reported")
	}

	w.etcds[0].ID = 99 // a new member takes its place
	w.etcds[1].list, w.etcds[2].list = []int{0, 1, 2}, []int{0, 1, 2}
	w.run(time.Second) // the others list it before it answers
	w.set(model.Passed, 0)
	w.run(2 * shortestStay)
	w.want(model.EtcdHome, 0, 0)

	w.set(model.Hung, 0, 1)
	w.etcds[1].list, w.etcds[2].list = []int{1, 2}, []int{1, 2}
	w.run(2 * time.Second)
	if !w.Removed || w.connected != 2 {
		t.Errorf("after a second removal the apiserver is on member %d, and its agent says %+v", w.connected, w.Status)
	}
}

func TestAnotherClusterIsNeverUsed(t *testing.T) {
	for name, fork := range map[string]func(*etcd, int){
		"another cluster ID":  func(e *etcd, _ int) { e.cluster = 2 },
		"--force-new-cluster": func(e *etcd, i int) { e.list = []int{i} },
	} {
		t.Run("a peer with "+name, func(t *testing.T) {
			w := newWorld(t, 3)
			fork(w.etcds[1], 1)
			w.run(time.Second)
			w.want(model.EtcdHome, 0)
			w.set(model.Refused, 0, 2)
			w.run(time.Second)
			w.want(model.EtcdOff, -1)
		})
		t.Run("the local member with "+name, func(t *testing.T) {
			w := newWorld(t, 3)
			w.set(model.Refused, 0)
			w.run(time.Second)
			fork(w.etcds[0], 0)
			w.set(model.Passed, 0)
			w.run(askPeriod + 5*tick)
			w.want(model.EtcdOff, 0, 1)
			w.run(3 * time.Second)
			w.set(model.Refused, 0)
			w.run(time.Second)
			w.want(model.EtcdOff, -1, 1)
		})
	}
}

func TestANewProcessIsNotSteered(t *testing.T) {
	w := newWorld(t, 3)
	w.set(model.Refused, 0)
	w.run(time.Second)
	w.process.Started, w.connected = 80, -1
	w.run(time.Minute)
	w.want(model.EtcdOff, -1)
}

func TestTheNextAgentTakesOver(t *testing.T) {
	w := newWorld(t, 3)
	w.set(model.Refused, 0)
	w.run(time.Second)
	route := w.Route
	w.restart(true)
	for range 300 {
		w.run(tick)
		if w.Route != route {
			t.Fatalf("the route changed from %+v to %+v", route, w.Route)
		}
	}
	w.set(model.Hung, 1)
	w.run(2 * time.Second)
	w.want(model.EtcdAway, 2, 1)
}

func TestARelapseLengthensTheStay(t *testing.T) {
	w := newWorld(t, 3)
	for _, stay := range []int{5, 10, 20, 40, 60, 60} {
		w.set(model.Refused, 0)
		w.run(time.Second)
		w.set(model.Passed, 0)
		w.run(time.Duration(stay-1) * time.Second)
		w.want(model.EtcdAway, 1)
		w.run(2 * time.Second)
		w.want(model.EtcdHome, 0)
	}
}

func TestModes(t *testing.T) {
	w := newWorld(t, 3)
	w.Settings.Mode = model.Steer
	w.set(model.Hung, 0)
	w.run(time.Minute)
	w.want(model.EtcdAway, 0)
	if w.Cover != NoCover {
		t.Errorf("an apiserver that is stuck on its member has the cover %v", w.Cover)
	}
	w.set(model.Refused, 0)
	w.run(time.Second)
	w.want(model.EtcdAway, 1)

	for _, settings := range []model.Settings{{Mode: model.Observe, EtcdFailover: true}, {Mode: model.Evict}} {
		w := newWorld(t, 3)
		w.set(model.Refused, 0)
		w.run(time.Second)
		w.Settings, w.busy = settings, true
		w.run(time.Second)
		w.want(model.EtcdOff, -1, 1)
	}
}

func TestAForkIsNotTakenForARemoval(t *testing.T) {
	t.Run("by the next agent", func(t *testing.T) {
		w := newWorld(t, 3)
		w.restart(false)
		w.etcds[1].list, w.etcds[0].latency = []int{1}, 200*time.Millisecond
		w.run(3 * time.Second)
		w.want(model.EtcdHome, 0)
	})
	t.Run("among two members", func(t *testing.T) {
		w := newWorld(t, 2)
		w.set(model.Hung, 0)
		w.set(model.Refused, 1)
		w.run(time.Second)
		w.etcds[1].list = []int{1}
		w.set(model.Passed, 1)
		w.run(3 * time.Second)
		w.want(model.EtcdOff, 0)
	})
}

func TestARestoreCutsAPeerThatOnlyTheLastAgentKnew(t *testing.T) {
	w := newWorld(t, 3)
	w.set(model.Refused, 0)
	w.run(time.Second)
	w.set(model.Hung, 1, 2)
	w.run(2 * quorumLostAfter)
	w.restart(true)
	w.etcds[0].list = []int{0}
	w.set(model.Passed, 0)
	w.run(time.Second)
	w.want(model.EtcdOff, 0, 1)
}

func TestTurningItOnAgainStartsAfresh(t *testing.T) {
	w := newWorld(t, 3)
	w.set(model.Hung, 0)
	w.run(2 * time.Second)
	w.Settings.EtcdFailover = false
	w.run(time.Second)
	w.set(model.Passed, 0)
	w.Settings.EtcdFailover = true
	w.run(time.Second)
	w.want(model.EtcdHome, 0, 0, 1)

	w.Settings.EtcdFailover = false
	w.run(time.Second)
	w.set(model.Refused, 0)
	w.etcds[1].cluster, w.etcds[2].cluster = 2, 2
	w.Settings.EtcdFailover = true
	w.run(time.Second)
	w.want(model.EtcdOff, -1, 0, 1)
}

func TestABusyAPIServerIsAskedLessAndLess(t *testing.T) {
	w := newWorld(t, 3)
	w.set(model.Refused, 0)
	w.run(time.Second)
	w.busy = true
	w.set(model.Passed, 0)
	w.run(5 * time.Minute)
	w.want(model.EtcdReturning, 1)
	if w.idleTries > 12 {
		t.Errorf("it tried %d times", w.idleTries)
	}
	w.set(model.Hung, 1) // a cut that is needed does not wait for that pause
	w.run(1200 * time.Millisecond)
	w.want(model.EtcdHome, 0, 1)
}

func TestAMemberThatWasReplacedMeanwhileIsNotCut(t *testing.T) {
	w := newWorld(t, 3)
	w.set(model.Refused, 0)
	w.etcds[1].list, w.etcds[2].list = []int{1, 2}, []int{1, 2}
	w.run(time.Second)
	w.Settings.EtcdFailover = false
	w.etcds[0].ID, w.etcds[0].latency = 99, 200*time.Millisecond
	w.etcds[1].list, w.etcds[2].list = []int{0, 1, 2}, []int{0, 1, 2}
	w.set(model.Passed, 0)
	w.run(time.Second)
	w.Settings.EtcdFailover = true
	w.run(2 * time.Second)
	w.want(model.EtcdHome, 0, 1)
}

func TestAStalledLeaderIsLeftSoonAfterTheElection(t *testing.T) {
	for election := time.Second; election < 2*time.Second; election += 70 * time.Millisecond {
		w := newWorld(t, 3)
		w.set(model.Hung, 0, 1, 2)
		w.run(election)
		w.set(model.Passed, 1, 2)
		w.run(450 * time.Millisecond)
		w.want(model.EtcdAway, 1, 0)
	}
}

func TestMembersThatStallInTurnAreNotChased(t *testing.T) {
	w := newWorld(t, 3)
	for range 20 {
		used := w.connected
		w.set(model.Hung, used)
		w.run(2 * time.Second)
		w.set(model.Passed, used)
		w.run(10 * time.Second)
	}
	w.want(model.EtcdHome, 0, 0)

	w.run(calmAfter)
	w.set(model.Hung, 0)
	w.run(1100 * time.Millisecond)
	w.want(model.EtcdAway, 1, 0, 0)
}

// The reporter would otherwise evict the apiserver's clients just before the move.
func TestAStalledPeerIsCoveredWhileItIsWaitedFor(t *testing.T) {
	w := newWorld(t, 3)
	w.set(model.Hung, 0)
	w.run(1500 * time.Millisecond)
	w.set(model.Hung, 1)
	w.run(2 * time.Second)
	w.want(model.EtcdAway, 1, 0)
	if w.Cover != Standby {
		t.Errorf("while the peer is waited for, the cover is %v", w.Cover)
	}

	w.run(2 * time.Second)
	w.want(model.EtcdAway, 2, 0, 1)
	if w.Cover != Borrowing {
		t.Errorf("after the move, the cover is %v", w.Cover)
	}
}
