package main

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

func sizeFlags(flags *flag.FlagSet) func(lab.T) {
	nodes, runs := 5000, 3
	boundedVar(flags, &nodes, "nodes", 1, 5000, strconv.Atoi, "how many Node objects the large cluster has")
	boundedVar(flags, &runs, "runs", 1, 20, strconv.Atoi, "how many rolling restarts each cluster has")
	return func(t lab.T) { compareSizes(t, nodes, runs) }
}

// delays has the seconds until a worker heard, by the state that it then showed.
type delays map[model.State][]float64

func compareSizes(t lab.T, nodes, runs int) {
	l := lab.New(t)
	cp, worker := l.StartControlPlane(lab.ControlPlaneOptions{NoEtcdFailover: true}), l.NewMachine("worker")
	small := hearNews(t, cp, worker, runs)
	cp.AddNodes(nodes, 50)
	large := hearNews(t, cp, worker, runs)

	rows := [][]string{{"", "3 Nodes", fmt.Sprint(nodes, " more"), "ratio of the medians"}}
	for _, news := range []struct {
		name  string
		state model.State
	}{{"a drain", model.Draining}, {"an undrain", model.Active}, {"a removal", model.Removed}} {
		show := func(d delays) string {
			return medianAndWorst(d[news.state], "%.0f", func(seconds float64) float64 { return 1000 * seconds })
		}
		rows = append(rows, []string{news.name, show(small), show(large), fmt.Sprintf("%.2f", quantile(large[news.state], 0.5)/quantile(small[news.state], 0.5))})
	}
	t.Logf("\nMilliseconds until a worker heard, straight after a rolling restart, as median / worst. The target is a ratio of 2.\n\n%s", table(rows))
}

func hearNews(t lab.T, cp *lab.ControlPlane, worker *lab.Machine, runs int) delays {
	heard := delays{}
	for range runs {
		reporters := cp.StartHeartbeats() // which count the Nodes as they start
		worker.Reboot()
		agent := worker.StartAgent(lab.AgentOptions{Kubeconfig: cp.Kubeconfig(cp.Servers[0].Backend())})
		agent.WaitHeartbeats(cp.Backends()...)
		cp.RestartInTurn(agent)

		note := func(s *lab.Server, state model.State, since time.Time) {
			agent.WaitState(state, s.Backend())
			heard[state] = append(heard[state], agent.Backend(s.Backend()).Since.Sub(since).Seconds())
		}
		for _, s := range cp.Servers {
			note(s, model.Draining, setDrain(t, cp, s, true))
			note(s, model.Active, setDrain(t, cp, s, false))
		}
		victim := cp.Followers()[0]
		note(victim, model.Removed, victim.RemoveMember())

		for _, reporter := range reporters {
			reporter.Stop()
		}
		rejoin(cp, victim)
	}
	return heard
}

// setDrain returns when it sent the request.
func setDrain(t lab.T, cp *lab.ControlPlane, s *lab.Server, on bool) time.Time {
	nodes, patch := cp.Admin().CoreV1().Nodes(), fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "%t"}}}`, model.DrainAnnotation, on)
	sent := time.Now()
	if _, err := nodes.Patch(context.Background(), s.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		t.Fatalf("annotate %s: %v", s, err)
	}
	return sent
}
