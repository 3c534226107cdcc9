package chores_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/decide/chores"
	"github.com/apivip/apivip/controlplane/model"
)

func TestABurstOfChangesIsWrittenOnce(t *testing.T) {
	r := newRig(t)
	r.setState(0, model.Down)
	r.run(100 * time.Millisecond)
	r.setState(1, model.Down)
	r.run(time.Minute)
	if servers := want[model.WriteRecord](r, 1, "for both")[0].Record.Servers; servers["a"] != model.Down || servers["b"] != model.Down {
		t.Errorf("it wrote %v", servers)
	}
}

func TestAWriteWaitsForTheRateLimitAndIsThenCurrent(t *testing.T) {
	r := newRig(t)
	r.noSlot = true
	r.setState(0, model.Down)
	r.run(time.Minute)
	r.setState(0, model.Removed)
	want[model.WriteRecord](r, 0, "with no slot")
	r.noSlot = false
	r.run(10 * time.Second)
	if state := want[model.WriteRecord](r, 1, "with one")[0].Record.Servers["a"]; state != model.Removed {
		t.Errorf("it wrote that the server is %s", state)
	}
}

func TestAWarningIsNewsOnlyWhenItComesOrGoes(t *testing.T) {
	r := newRig(t)
	for _, message := range []string{"one", "another"} {
		answerWith[model.DraftRecord](r, model.Drafted{Record: model.Record{Warnings: []model.Warning{{Code: "code", Message: message}}}})
		r.send(model.WarningsChanged{})
		r.run(time.Second)
		want[model.WriteRecord](r, 1, message)
	}
}

func TestAFailedWriteBacksOff(t *testing.T) {
	r := newRig(t)
	answerWith[model.WriteRecord](r, model.RecordWritten{Failed: true})
	r.setState(0, model.Down)
	r.run(20 * time.Second)
	want[model.WriteRecord](r, 5, "at once, and after 1, 3, 7 and 15 seconds")
}

func TestAMachineWithNoNodeWritesNoRecord(t *testing.T) {
	r := newRig(t)
	answerWith[model.ReadNode](r, model.NodeRead{})
	r.run(10 * time.Minute)
	r.forget()
	r.setState(0, model.Down)
	r.run(10 * time.Minute)
	want[model.WriteRecord](r, 0, "with no owner")
}

func (r *rig) drain(drain model.Drain) {
	drain.Since = r.now
	r.plan.Backends[0].Drain = drain
	r.setState(0, model.Draining)
}

func TestWhenADrainIsDone(t *testing.T) {
	since := epoch.Add(31 * time.Second)
	history := []model.PastEviction{
		{Backend: a, Began: since.Add(-time.Hour), Interrupted: 100},
		{Backend: b, Began: since, Interrupted: 10},
		{Backend: a, Began: since, Interrupted: 2},
		{Backend: a, Began: since.Add(time.Second), Interrupted: 1},
	}
	warned := model.Record{Warnings: []model.Warning{{Code: "sockets-unreadable"}}}
	for name, c := range map[string]struct {
		counts    model.Drafted
		paced     []model.Eviction
		unmatched bool
		want      model.Move
	}{
		"nothing is left":                 {counts: model.Drafted{Counted: true, InUse: []netip.AddrPort{b}}, want: model.Move{Done: true}},
		"a warning decides nothing":       {counts: model.Drafted{Counted: true, Record: warned}, want: model.Move{Done: true}},
		"the count missed some sockets":   {},
		"the server is still in use":      {counts: model.Drafted{Counted: true, InUse: []netip.AddrPort{a}}},
		"the cuts are not counted yet":    {counts: model.Drafted{Counted: true}, paced: []model.Eviction{{Backend: a}}},
		"another address may lead there":  {counts: model.Drafted{Counted: true}, unmatched: true},
		"only this drain's cuts are told": {counts: model.Drafted{Counted: true, Evictions: history}, want: model.Move{Done: true, Interrupted: 3}},
	} {
		r := newRig(t)
		answerWith[model.DraftRecord](r, c.counts)
		r.plan.Paced = c.paced
		r.drain(model.Drain{Request: "R", Unmatched: c.unmatched})
		r.run(time.Second)
		c.want.Since, c.want.Request = since, "R"
		if got := want[model.WriteRecord](r, 1, name)[0].Record.Moves["a"]; got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestADrainRequestIsAnsweredOnlyByANewerCount(t *testing.T) {
	r := newRig(t)
	r.drain(model.Drain{Request: "FIRST"})
	r.run(time.Second)
	answerWith[model.DraftRecord](r, nil)
	r.run(time.Second)
	r.forget()

	r.plan.Backends[0].Drain.Request = "SECOND"
	r.answer = allIsWell
	r.send(model.Drafted{Counted: true})
	want[model.WriteRecord](r, 0, "from a count that began before the request")
	r.run(time.Second)
	if !only[model.DraftRecord](r.started)[0].Recount {
		t.Error("the next draft may use an old count")
	}
	if move := want[model.WriteRecord](r, 1, "from a new count")[0].Record.Moves["a"]; move.Request != "SECOND" {
		t.Errorf("it wrote %+v", move)
	}
}

func TestTheDrainedServersOwnAgentWritesWithoutDelay(t *testing.T) {
	r := newRig(t, func(s *chores.Start) { s.Node, s.Memory.Nodes = "a", 2000 })
	answerWith[model.DraftRecord](r, model.Drafted{Record: model.Record{Leftovers: map[netip.Addr]int{}}})
	r.drain(model.Drain{})
	r.run(300 * time.Millisecond)
	want[model.WriteRecord](r, 1, "although 2,000 agents spread their writes over 20 seconds")
	if ports := only[model.DraftRecord](r.started)[0].OwnPorts; len(ports) != 1 || ports[0] != a.Port() {
		t.Errorf("it counts the clients of the ports %v", ports)
	}
}
