package probe

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

// The table is from kube-apiserver 1.34.3, while a webhook held four writes.
func TestOldestRequest(t *testing.T) {
	saved, err := os.ReadFile("testdata/dump_requests-1.34.txt")
	if err != nil {
		t.Fatal(err)
	}
	table := string(saved)
	header, rows, _ := strings.Cut(table, "\n")
	const unusable = -1
	for name, c := range map[string]struct {
		text string
		want time.Duration
	}{
		"as it came":                   {table, 5695019625},
		"a user's name with commas":    {table + "a, b, 3, 0, CN=x,O=y, 2027-01-02T13:52:32.911969923Z, 1, 0, 0s, 0001-01-01T00:00:00Z\n", 10 * time.Second},
		"exempt requests with no time": {table + "exempt" + strings.Repeat(", <none>", 9) + "\n", unusable},
		"only those that wait":         {strings.TrimSuffix(header, "StartTime") + "\n" + rows, unusable},
		"not even our own request":     {header + "\n", unusable},
		"cut short":                    {table[:len(table)-90], unusable},
		"over the limit":               {table + strings.Repeat(rows, maxRequestList/len(rows)), unusable},
		"nothing":                      {"", unusable},
	} {
		got, err := oldestRequest(http.MaxBytesReader(nil, io.NopCloser(strings.NewReader(c.text)), maxRequestList))
		if (err != nil) != (c.want == unusable) || err == nil && got != c.want {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
