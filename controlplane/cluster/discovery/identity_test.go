package discovery

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyRenewedIdentitiesAreLive(t *testing.T) {
	seen := renewals{}
	for _, list := range []struct {
		seconds [3]int64 // of the renewals of a, b and c
		want    string
	}{
		{[3]int64{100, 91, 40}, "ab"},
		{[3]int64{110, 91, 50}, "ac"}, // b has stopped, and c's clock is a minute behind
		{[3]int64{120, 91, 50}, "a"},
	} {
		var leases []*coordinationv1.Lease
		for i, second := range list.seconds {
			lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: string(rune('a' + i))}}
			lease.Spec.RenewTime = &metav1.MicroTime{Time: time.Unix(second, 0)}
			leases = append(leases, lease)
		}
		got := ""
		for _, lease := range seen.live(leases) {
			got += lease.Name
		}
		if got != list.want {
			t.Errorf("with renewals at %v, %q are live, want %q", list.seconds, got, list.want)
		}
	}
}
