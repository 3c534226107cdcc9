package metrics

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/apivip/apivip/maps"
)

func TestThePacketPathsMetricsComeWithItAndAreInTheManual(t *testing.T) {
	missing := os.ErrNotExist
	metrics := New(example, func() (maps.SocketCounters, error) { return maps.SocketCounters{}, nil }, func() (maps.PacketCounters, error) {
		return maps.PacketCounters{GuestSYNs: map[maps.Outcome]uint64{maps.Steered: 1}}, missing
	})
	find := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1]+" "+match[2])
		}
		slices.Sort(found)
		return found
	}
	scrape := func() []string {
		answer := httptest.NewRecorder()
		metrics.Handler().ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		return find(`# TYPE (\w+) (\w+)`, answer.Body.String())
	}
	without := scrape()
	missing = nil
	added := slices.DeleteFunc(scrape(), func(metric string) bool { return slices.Contains(without, metric) })

	page, err := os.ReadFile("../../../docs/reference/packet-path.md")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(find("\\| `(apivip_\\w+)` \\| (\\w+)", string(page)), added); diff != "" || len(added) == 0 {
		t.Errorf("metrics (-documented +served):\n%s", diff)
	}
}
