package probe

import (
	"os"
	"strings"
	"testing"
	"time"
)

// The table is from kube-apiserver 1.34.3, while a webhook held one write.
func TestOldestWrite(t *testing.T) {
	saved, err := os.ReadFile("testdata/dump_requests-details-1.34.txt")
	if err != nil {
		t.Fatal(err)
	}
	table, now := string(saved), time.Date(2027, 1, 2, 17, 6, 1, 113419933, time.UTC)
	header, _, _ := strings.Cut(table, "\n")
	const unusable = -1
	for name, c := range map[string]struct {
		text string
		want time.Duration
	}{
		"as it came":                   {table, 2 * time.Second},
		"only reads":                   {strings.Replace(table, "create", "list", 1), 0},
		"a review":                     {strings.Replace(table, "/api/v1/", "/apis/authorization.k8s.io/v1/", 1), 0},
		"a user's name with commas":    {strings.Replace(table, "admin", "CN=x, get, O=y", 1), 2 * time.Second},
		"exempt requests with no time": {table + "exempt" + strings.Repeat(", <none>", 17) + "\n", unusable},
		"not even our own request":     {header + "\n", unusable},
		"nothing":                      {"", unusable},
	} {
		got, err := oldestWrite(c.text, now)
		if (err != nil) != (c.want == unusable) || err == nil && got != c.want {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
