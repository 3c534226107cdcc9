package heartbeat

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/yaml"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

var sample = model.Report{
	Node: "cp-a", Address: netip.MustParseAddrPort("192.0.2.11:6443"), Health: model.MemberRemoved, Cause: model.CauseRemoved,
	Incarnation: "5f0c1e9a7b3d2c41", Sequence: 2,
}

// Every later release must read this Lease, and write one that this release reads.
func TestFormatV1(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1/lease.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var lease coordinationv1.Lease
	if err := yaml.UnmarshalStrict(stored, &lease); err != nil {
		t.Fatal(err)
	}
	if got, err := decode(&lease); err != nil || got != sample {
		t.Errorf("read %+v, %v", got, err)
	}
	written, err := yaml.Marshal(encode(sample, lease.OwnerReferences[0].UID, lease.Spec.RenewTime.Time))
	if err != nil || string(written) != string(stored) {
		t.Errorf("wrote, with error %v:\n%s", err, written)
	}
}

func TestABadLeaseIsNamedAndHarmsNoOther(t *testing.T) {
	for key, value := range map[string]string{
		addressKey: "cp-a:6443", stateKey: "sleepy", reasonKey: "\x1b[2J", incarnationKey: "", sequenceKey: "-1",
	} {
		bad := encode(sample, "", time.Now())
		bad.Name, bad.Annotations[key] = "cp-b", value
		events, err := listed(t, encode(sample, "", time.Now()), bad)
		if want := fmt.Sprintf("cp-b has an invalid %s: %q", key, value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		if len(events) != 2 || events[1].(model.Reported).Report != sample {
			t.Errorf("with a bad %s the events are %+v", key, events)
		}
	}
}

func TestOnlyAChangeOnAWatchIsLive(t *testing.T) {
	lease := func(incarnation string, sequence uint64) *coordinationv1.Lease {
		r := sample
		r.Incarnation, r.Sequence = incarnation, sequence
		return encode(r, "", time.Now())
	}
	for name, tc := range map[string]struct {
		old  *coordinationv1.Lease
		want model.Delivery
	}{
		"new":                   {nil, model.Changed},
		"next in sequence":      {lease("x", 1), model.Changed},
		"a new incarnation":     {lease("w", 9), model.Changed},
		"the same again":        {lease("x", 2), model.Renewed},
		"a write that was late": {lease("x", 3), model.Renewed},
	} {
		now := lease("x", 2)
		events := eventsOf(client.Update[*coordinationv1.Lease]{All: []*coordinationv1.Lease{now}, Live: true, Old: tc.old, New: now})
		if got := events[1].(model.Reported).Delivery; got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}
