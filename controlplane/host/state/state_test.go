package state

import (
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/host/safefile"
	"github.com/apivip/apivip/controlplane/model"
)

var (
	at = netip.MustParseAddrPort

	// v1 is what testdata/v1 holds. Every release must read all of it.
	v1 = model.Memory{
		Service: []netip.AddrPort{at("10.96.0.1:443"), at("[fd00::1]:443")},
		Steered: true,
		Nodes:   120,
		Backends: []model.Remembered{
			{Address: at("192.0.2.11:6443"), Node: "cp-1", Discovered: true, Listed: true},
			{Address: at("[2001:db8::12]:6443"), Node: "cp-2", Discovered: true, Removed: true, Drain: "apivip.io/drain", AbsentFor: time.Hour},
			{Address: at("192.0.2.13:6443"), Foreign: true},
		},
		Extras: []model.Remembered{
			{Pool: model.Pool{Service: "kube-system/konnectivity", Port: 8132, TCP: true}, Address: at("192.0.2.11:8132"), Discovered: true},
		},
	}
	later = model.Memory{Backends: []model.Remembered{{Address: at("192.0.2.21:6443")}}}
)

const fromNewer = `{"version": 2, "backends": {"in": "another shape"}}`

// damaged maps the content of a file to what the error says of it.
var damaged = map[string]string{
	"":                                 "it is empty",
	`{"version": 1, "backends": [{"ad`: "cut short",
	"\x00\x00\x00\x00":                 "damaged",
	"null":                             "no version",
	`{"version": 1, "nodes": -1}`:      "no cluster has",
	`{"version": 1, "backends": [{}]}`: "no address",
	`{"version": 1, "service": ["x"]}`: "damaged",
	fromNewer:                          "a newer apivip wrote it, in format 2",
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir, name, content string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
}

// open expects a memory, and an error with all these words or else none.
func open(t *testing.T, dir string, want model.Memory, words ...string) *Store {
	t.Helper()
	store, got, err := Open(dir)
	if !got.Equal(want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if (err != nil) != (len(words) > 0) {
		t.Fatalf("got error %v, want %q", err, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
	return store
}

// saved returns a new directory in which these were saved in turn.
func saved(t *testing.T, memories ...model.Memory) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "lib", "apivip")
	store := open(t, dir, model.Memory{})
	for _, memory := range memories {
		must(t, store.Save(memory))
	}
	return dir
}

func TestV1StaysReadable(t *testing.T) { open(t, "testdata/v1", v1) }

func TestRoundTrip(t *testing.T) {
	open(t, saved(t, later, v1), v1)
	open(t, saved(t, model.Memory{}), model.Memory{})
}

func TestRollbackSkipsUnknownFields(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, currentFile, `{"version": 1, "new": 1, "backends": [{"address": "192.0.2.21:6443", "new": 1}]}`)
	open(t, dir, later)
}

func TestDamageFallsBack(t *testing.T) {
	for content, cause := range damaged {
		t.Run(cause, func(t *testing.T) {
			dir := saved(t, v1, later)
			write(t, dir, currentFile, content)
			store := open(t, dir, v1, filepath.Join(dir, currentFile), cause, "from the previous copy")

			// The damaged file must not become the previous copy.
			must(t, store.Save(later))
			open(t, dir, later)
			must(t, os.Remove(filepath.Join(dir, currentFile)))
			open(t, dir, v1, "from the previous copy")

			write(t, dir, previousFile, content)
			open(t, dir, model.Memory{}, cause, "from the seeds")
		})
	}
}

func TestFirstSaveHasAPreviousCopy(t *testing.T) {
	dir := saved(t, v1)
	write(t, dir, currentFile, "")
	open(t, dir, v1, "from the previous copy")
}

func TestNewerFileIsKept(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, currentFile, fromNewer)
	must(t, open(t, dir, model.Memory{}, "newer").Save(v1))
	if kept, err := os.ReadFile(filepath.Join(dir, newerFile)); string(kept) != fromNewer {
		t.Errorf("kept %q, %v", kept, err)
	}
}

func TestFailedSaveLosesNothing(t *testing.T) {
	for _, name := range []string{previousFile, currentFile} {
		dir := saved(t, v1)
		store := open(t, dir, v1)
		// Unlike a mode, this stops root too.
		obstacle := safefile.Draft(filepath.Join(dir, name))
		must(t, os.MkdirAll(filepath.Join(obstacle, "full"), 0o700))
		if store.Save(later) == nil {
			t.Fatalf("saved without %s", name)
		}
		open(t, dir, v1)

		must(t, os.RemoveAll(obstacle))
		must(t, store.Save(later))
		open(t, dir, later)
		write(t, dir, currentFile, "")
		open(t, dir, v1, "from the previous copy")
	}
}

func TestFilesListsAllThatIsOursAndNoMore(t *testing.T) {
	dir := saved(t, v1)
	write(t, dir, newerFile, fromNewer)
	write(t, dir, safefile.Draft(currentFile), "{")
	write(t, dir, "notes", "mine")
	must(t, safefile.Remove(Files(dir)))
	if left, _ := fs.Glob(os.DirFS(dir), "*"); len(left) != 1 || left[0] != "notes" {
		t.Errorf("left %v, want the notes", left)
	}
}
