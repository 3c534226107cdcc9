package chores_test

import (
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/decide/chores"
	"github.com/apivip/apivip/controlplane/model"
)

func TestARelapseStartsTheProofAgain(t *testing.T) {
	r := startRig(t, func(s *chores.Start) { s.Install, s.HasBinary = true, true })
	r.hooksWork()
	for range 15 {
		r.run(20 * time.Second)
		r.send(model.HooksChecked{Fault: "detached"})
		r.run(time.Second)
	}
	r.run(29 * time.Second)
	want[model.Install](r, 0, "before it has worked for half a minute")
	r.run(time.Second)
	want[model.Install](r, 1, "once it has")
}

func TestWhenToInstall(t *testing.T) {
	r := startRig(t, func(s *chores.Start) { s.Install = true })
	r.run(time.Minute)
	want[model.Install](r, 0, "before the hooks work")
	answerWith[model.Install](r, model.Installed{Failed: true})
	r.hooksWork()
	want[model.Install](r, 1, "on a host with no binary")
	answerWith[model.Install](r, model.Installed{Binary: true})
	r.run(10 * time.Minute)
	want[model.Install](r, 2, "a minute after the failure")

	r.plan.Mode = model.Observe
	r.send(model.KubeletRead{Need: model.NeedsVIP})
	if tasks := want[model.Install](r, 3, "kubelet has begun to dial a VIP"); !tasks[1].Binary || tasks[2].Binary {
		t.Errorf("got %+v, want the binary to be copied until that has succeeded", tasks)
	}
	r.run(10 * time.Minute)
	want[model.Install](r, 4, "every ten minutes")
}

func TestWhenToReadKubeletsFiles(t *testing.T) {
	r := newRig(t)
	answerWith[model.ReadKubelet](r, nil)
	r.send(model.KubeletChanged{})
	want[model.ReadKubelet](r, 1, "a file has changed")
	r.send(model.Configured{})
	r.run(time.Minute)
	want[model.ReadKubelet](r, 1, "while a slow reading lasts")
	r.send(model.KubeletRead{Cgroup: "system.slice"})
	if next := want[model.ReadKubelet](r, 2, "for the VIPs that changed during that reading")[1]; next.Known.Cgroup != "system.slice" {
		t.Errorf("it starts from %+v, which is not the latest reading", next.Known)
	}
}
