package chores_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/decide/chores"
	"github.com/apivip/apivip/controlplane/model"
)

func TestTheAgentIsReadyWhileItsHooksWork(t *testing.T) {
	r := startRig(t)
	wantNotReady := func(reason string) {
		t.Helper()
		if r.last.NotReady != reason {
			t.Errorf("got %q as the reason for not being ready, want %q", r.last.NotReady, reason)
		}
	}
	wantNotReady("starting")
	answerWith[model.CheckHooks](r, model.HooksChecked{Fault: "detached"})
	r.send(model.HooksChecked{Fault: "detached"})
	r.run(5 * time.Second)
	want[model.CheckHooks](r, 6, "at the start, and then every second")
	wantNotReady("detached")

	r.plan.Mode = model.Observe
	r.run(time.Minute)
	want[model.CheckHooks](r, 6, "in mode observe")
	wantNotReady("")
	r.setState(0, model.Down)
	r.setState(1, model.Down)
	wantNotReady("no backend is active")

	r.plan.Mode = model.Evict
	r.hooksWork()
	wantNotReady("")
}

func TestWhenToCheckTheHooks(t *testing.T) {
	r := newRig(t)
	answerWith[model.CheckHooks](r, nil)
	r.plan.Routes = []model.Route{{VIP: vip, Node: []netip.AddrPort{a}}}
	r.send(model.Tick{})
	want[model.CheckHooks](r, 1, "a VIP is newly steered")
	r.send(model.CgroupsChanged{})
	r.send(model.CgroupsChanged{})
	want[model.CheckHooks](r, 1, "while a check runs")
	r.hooksWork()
	want[model.CheckHooks](r, 2, "for the cgroups that were made during that check")
	r.plan.Routes = []model.Route{{VIP: vip, Node: []netip.AddrPort{b}}}
	r.send(model.Tick{})
	want[model.CheckHooks](r, 2, "the VIP has another backend")
	answerWith[model.CheckHooks](r, model.HooksChecked{Parent: "/sys/fs/cgroup"})
	r.send(model.Configured{})
	want[model.CheckHooks](r, 3, "a new config")
	r.run(time.Minute)
	want[model.WatchCgroups](r, 1, "however many checks name the cgroup")
}

func TestAnotherLayoutIsRetiredOnlyOnceTheRoutesAreInformed(t *testing.T) {
	r := startRig(t, func(s *chores.Start) { s.Settings.Mode = model.Observe })
	r.plan.Mode, r.plan.Informed = model.Evict, false
	r.hooksWork()
	r.send(model.Configured{})
	r.plan.Informed = true
	r.send(model.Tick{})
	if checks := want[model.CheckHooks](r, 2, "for the config, and for the routes"); checks[0].Retire || !checks[1].Retire {
		t.Errorf("got %+v, want only the second to retire", checks)
	}
}

func TestWhenToTendThePacketPath(t *testing.T) {
	r := newRig(t)
	answer := func(state model.PacketsTended) {
		answerWith[model.ApplyPackets](r, state)
		state.Outdated = state.Failed
		answerWith[model.CollectFlows](r, state)
	}
	answer(model.PacketsTended{On: true})
	r.send(model.PacketsTended{On: true})
	r.run(time.Second)
	want[model.WatchLinks](r, 1, "once it is on")
	r.forget()
	r.send(model.LinksChanged{})
	r.setState(0, model.Down)
	r.run(10 * time.Second)
	want[model.ApplyPackets](r, 2, "for a link, and for a route")
	want[model.CollectFlows](r, 5, "every two seconds")

	answer(model.PacketsTended{Failed: true})
	r.run(10 * time.Second)
	want[model.ApplyPackets](r, 7, "every two seconds after a failure")
	want[model.CheckHooks](r, 0, "while the failure lasts")
	answer(model.PacketsTended{On: true})
	r.run(2 * time.Second)
	want[model.CheckHooks](r, 1, "to retire what the failure has left")

	answerWith[model.CheckHooks](r, nil)
	r.send(model.CgroupsChanged{})
	r.forget()
	r.send(model.LinksChanged{})
	r.run(10 * time.Second)
	want[model.ApplyPackets](r, 0, "while a check has the pins")
	want[model.CollectFlows](r, 0, "while a check has the pins")
}

func TestACheckIsRepeatedUntilTheRoutesAreWritten(t *testing.T) {
	r := newRig(t)
	answerWith[model.CheckHooks](r, model.HooksChecked{Unrouted: true})
	r.send(model.Configured{})
	r.run(3 * time.Second)
	want[model.CheckHooks](r, 4, "for the config, and then every second")
}

func TestASlowCollectionLeavesRoomForANewLink(t *testing.T) {
	r := newRig(t)
	answerWith[model.CollectFlows](r, nil)
	r.send(model.PacketsTended{On: true})
	r.run(5 * time.Second)
	r.forget()
	r.send(model.LinksChanged{})
	r.send(model.PacketsTended{On: true})
	want[model.ApplyPackets](r, 1, "after the collection")
}
