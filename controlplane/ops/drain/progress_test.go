package drain

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/cluster/record"
	"github.com/apivip/apivip/controlplane/model"
)

func TestWhoHoldsUpADrain(t *testing.T) {
	var (
		worker, pod = netip.MustParseAddr("192.0.2.21"), netip.MustParseAddr("198.51.100.7")
		laptop      = netip.MustParseAddr("203.0.113.5")
		says        = func(done bool, age time.Duration) *record.Stored {
			return &record.Stored{Age: age, Record: model.Record{Moves: map[string]model.Move{"a": {Done: done, Own: 1}}}}
		}
		silent = &record.Stored{Age: 2 * time.Minute}
	)
	for name, c := range map[string]struct {
		left     map[netip.Addr]int
		worker   *record.Stored
		notReady bool
		want     string
	}{
		"only the agent is left":             {left: map[netip.Addr]int{worker: 1}, worker: says(true, 0), want: "[] []"},
		"it is still moving":                 {left: map[netip.Addr]int{worker: 4}, worker: says(false, 0), want: "[{w 3}] [{w has an agent that has not moved all of them}]"},
		"some cannot be moved":               {left: map[netip.Addr]int{worker: 1, pod: 2, laptop: 1}, worker: says(true, 0), want: "[{w 2} {203.0.113.5 1}] []"},
		"its agent is dead":                  {left: map[netip.Addr]int{pod: 2}, worker: silent, want: "[{w 2}] [{w has an agent that has not reported on this drain}]"},
		"its word is of an earlier drain":    {left: map[netip.Addr]int{worker: 2}, worker: says(true, 2*time.Minute), want: "[{w 2}] [{w has an agent that has not reported on this drain}]"},
		"it has no agent":                    {left: map[netip.Addr]int{worker: 1}, want: "[{w 1}] [{w has no agent, or one too old to report}]"},
		"a dead agent with no clients":       {left: map[netip.Addr]int{}, worker: silent, want: "[] []"},
		"a stranger may be a dead agent's":   {left: map[netip.Addr]int{laptop: 1}, worker: silent, want: "[{203.0.113.5 1}] [{w has an agent that has not reported on this drain}]"},
		"but not that of a node that is off": {left: map[netip.Addr]int{laptop: 1}, worker: silent, notReady: true, want: "[{203.0.113.5 1}] []"},
	} {
		nodes := []corev1.Node{readyNode("a", addressA), readyNode("w", worker)}
		if nodes[1].Spec.PodCIDRs = []string{"198.51.100.0/24"}; c.notReady {
			nodes[1].Status.Conditions = nil
		}
		records := map[string]record.Stored{"a": *says(true, 0)}
		if c.worker != nil {
			records["w"] = *c.worker
		}
		p := newFleet(nodes).assess("a", c.left, records, time.Minute)
		if got := fmt.Sprint(p.Left, p.Unmoved); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAStrangerGetsTheWindow(t *testing.T) {
	done := record.Stored{Record: model.Record{Moves: map[string]model.Move{"a": {Done: true}}}}
	for whose, records := range map[string]map[string]record.Stored{
		"an old agent":              nil,
		"an agent that has no Node": {"b": done},
	} {
		w := watch{Patience: Patience{Window: time.Minute}, counted: true}
		w.Progress = newFleet([]corev1.Node{readyNode("b", addressB)}).assess("a", map[netip.Addr]int{balancer: 1}, records, time.Minute)
		if w.drained() {
			t.Errorf("it is drained at once, while %s may be moving the client", whose)
		}
		if w.Passed = 2 * time.Minute; !w.drained() {
			t.Errorf("%s: it is not drained after the window", whose)
		}
	}
}

func TestADrainThatWasCountedNeverEndsByTheClock(t *testing.T) {
	c, api := newCluster(t)
	d, err := Start(t.Context(), api, "a", false)
	if err != nil {
		t.Fatal(err)
	}
	c.records.Items = []corev1.ConfigMap{{
		ObjectMeta: metav1.ObjectMeta{Name: "a", ManagedFields: []metav1.ManagedFieldsEntry{{Time: &metav1.Time{Time: clusterTime}}}},
		Data:       map[string]string{"record.json": `{"moves": {"a": {"done": true}}, "leftovers": {"192.0.2.12": 3}}`},
	}}
	p, err := d.Wait(t.Context(), Patience{Timeout: 2 * time.Second}, func(Progress) { c.records.Items = nil })
	if !errors.Is(err, ErrUnmoved) || len(p.Unmoved) != 1 || p.Unmoved[0].Node != "b" {
		t.Errorf("got %+v, %v", p, err)
	}
}
