package decide_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// Each new Node sorts before the others, so it would take the place of one whose address is still probed.
func TestLabelledNodesThatArriveOneByOneCostNoMoreProbes(t *testing.T) {
	w := newWorld(t, 1)
	w.join("a")
	worker := w.addNode("worker", nil)
	worker.start()
	w.run(time.Minute)

	var nodes []model.Machine
	for i := range byte(100) {
		nodes = slices.Insert(nodes, 0, model.Machine{Name: fmt.Sprint("ghost-", 200-i), Addresses: []netip.Addr{netip.AddrFrom4([4]byte{198, 18, 0, i})}})
		plan := worker.core.Step(w.now, model.Machines{Source: model.SourceNode, Nodes: nodes})
		if len(plan.Backends) != min(int(i)+1, 16)+1 {
			t.Fatalf("%d backends with %d such Nodes", len(plan.Backends), i+1)
		}
	}
}
