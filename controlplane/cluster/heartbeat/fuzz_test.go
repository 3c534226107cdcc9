package heartbeat

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/apivip/apivip/controlplane/model"
)

// The apiserver vouches for a Lease's name, and for none of its annotations.
func FuzzDecode(f *testing.F) {
	f.Add("192.0.2.11:6443", "unready", "etcd-unreachable", "5f0c", "7")
	f.Add("[::ffff:192.0.2.11]:1", "ready", "", "x", "18446744073709551615")
	f.Add("[2001:db8::11]:6443", "removed", "\x1b[2J", strings.Repeat("x", 2000), "1")
	f.Add("[fe80::1%\x1b[2J]:6443", "ready", "", "x", "1")
	f.Fuzz(func(t *testing.T, address, state, reason, incarnation, sequence string) {
		lease := encode(sample, "", time.Now())
		lease.Name, lease.Annotations = "cp-b", map[string]string{
			addressKey: address, stateKey: state, reasonKey: reason, incarnationKey: incarnation, sequenceKey: sequence,
		}
		report, err := decode(lease)
		if shown := fmt.Sprint(report, err); len(shown) > 1000 || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("a log would get %q", shown)
		}
		if err != nil {
			return
		}
		if again, err := decode(encode(report, "", time.Now())); err != nil || again != report {
			t.Errorf("%+v came back as %+v, %v", report, again, err)
		}
		if got := delivery(lease, report); got != model.Renewed {
			t.Errorf("the same again counts as %s", got)
		}
	})
}
