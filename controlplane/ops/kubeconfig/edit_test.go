package kubeconfig

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"
)

const (
	vip4 = "https://127.0.0.1:7445"
	vip6 = "https://[::1]:7445"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func sample(name string) string { return string(must(os.ReadFile("testdata/" + name))) }

func edited(content string, edit func(*file) error) (string, error) {
	f := &file{Result: Result{Path: "kubeconfig"}, old: []byte(content)}
	err := f.load([]byte(content))
	if err == nil {
		err = edit(f)
	}
	return string(f.content), err
}

func pointed(t *testing.T, content, vip string) string {
	t.Helper()
	result, err := edited(content, func(f *file) error { return f.point("ours", vip) })
	check(t, err)
	return result
}

func reverted(t *testing.T, content string) string {
	t.Helper()
	result, err := edited(content, (*file).revert)
	check(t, err)
	return result
}

// byKubectl is what `kubectl config` leaves of a file.
func byKubectl(content string) string {
	return string(must(clientcmd.Write(*must(clientcmd.Load([]byte(content))))))
}

func routeIn(content string) [3]string {
	r := routeOf(must(clientcmd.Load([]byte(content))).Clusters["ours"])
	return [3]string{r.server, r.tlsName, r.proxy}
}

// Blank lines are all that the library does not keep of these.
func TestFormat(t *testing.T) {
	dense := func(name string) string { return strings.ReplaceAll(sample(name), "\n\n", "\n") }
	same(t, "pointed", pointed(t, sample("original.yaml"), vip4), dense("v1/pointed.yaml"))
	same(t, "reverted", reverted(t, sample("v1/pointed.yaml")), dense("original.yaml"))
}

// clusterOf makes a file that ends with its cluster.
func clusterOf(lines ...string) string {
	return "apiVersion: v1\nkind: Config\nclusters:\n- name: ours\n  cluster:\n    " + strings.Join(lines, "\n    ") + "\n"
}

const plainServer = "server: https://cp.example.com:6443"

func asJSON(content, indent string) string {
	compact := must(yaml.YAMLToJSON([]byte(content)))
	if indent == "" {
		return string(compact)
	}
	var indented bytes.Buffer
	must(0, json.Indent(&indented, compact, "", indent))
	return indented.String() + "\n"
}

// wordsOf is a text's keys, values and comments in their order, without the layout.
func wordsOf(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n{}[],:-'\"", r) })
}

func TestLayoutsComeBackWordForWord(t *testing.T) {
	extended := clusterOf("extensions: # of minikube", "  - name: other", "    extension: {a: [1, 2]}", plainServer)
	layouts := map[string]string{
		"sample":          sample("original.yaml"),
		"kubectl's":       byKubectl(sample("original.yaml")),
		"plain":           clusterOf(plainServer),
		"no last newline": strings.TrimSpace(clusterOf(plainServer)),
		"trailing blanks": clusterOf(plainServer+" \t", "", "# the end"),
		"quoted":          clusterOf(`"server": "https://cp.example.com:6443/"`),
		"single-quoted":   clusterOf(`'server' : 'https://[2001:db8::b]:6443'`),
		"folded":          clusterOf("server: >- # long", "  https://cp.example.com:6443", "disable-compression: true"),
		"next line":       clusterOf("server:", "  https://cp.example.com:6443"),
		"tag and anchor":  clusterOf("server: &unused !!str https://cp.example.com:6443"),
		"merged":          clusterOf("<<: {disable-compression: true}", plainServer),
		"right name":      clusterOf("tls-server-name: kubernetes", plainServer),
		"extensions":      extended,
		"flow extensions": clusterOf(plainServer, "extensions: [ {name: other, extension: {}} ]"),
		"flow":            "clusters: [{name: é, cluster: {server: x}}, {name: ours, cluster: {server: 'https://cp.example.com', }}]",
		"two documents":   "---\n" + clusterOf(plainServer) + "...\n---\n" + clusterOf(plainServer),
		"unknown keys":    clusterOf(plainServer, "zone: 0x10") + "mine: [yes, 1.10, 12345678901234567890123]\n",
		"JSON unsorted":   `{"z": [1.10, null, true, "<a #1>", {}], "clusters": [{"name": "ours", "cluster": {"server": "https://a"}}]}`,
		"JSON":            asJSON(clusterOf(plainServer), "  "),
		"JSON with tabs":  asJSON(extended, "\t"),
		"JSON on a line":  asJSON(sample("original.yaml"), ""),
	}
	savings := map[string]func(string) string{
		"as it is": func(s string) string { return s },
		"CRLF":     func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"BOM":      func(s string) string { return "\ufeff" + s },
		"UTF-16": func(s string) string {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s))
		},
	}
	for layout, plain := range layouts {
		for saving, save := range savings {
			t.Run(layout+"/"+saving, func(t *testing.T) {
				original := save(plain)
				for _, vip := range []string{vip4, vip6} {
					once := pointed(t, original, vip)
					same(t, "the route", routeIn(once), [3]string{vip, "kubernetes", ""})
					same(t, "twice", pointed(t, once, vip), once)
					back := reverted(t, once)
					same(t, "the meaning, reverted", byKubectl(back), byKubectl(original))
					same(t, "the words, reverted", wordsOf(back), wordsOf(strings.Replace(plain, "...\n", "", 1)))
					if slices.Contains([]string{"kubectl's", "plain", "JSON", "JSON with tabs"}, layout) {
						same(t, "the text, reverted", back, plain)
					}
					same(t, "reverted from another VIP", reverted(t, pointed(t, once, "https://10.96.0.1:443")), back)
					same(t, "reverted after kubectl", byKubectl(reverted(t, byKubectl(once))), byKubectl(original))
					same(t, "pointed, however it was saved", once, pointed(t, plain, vip))
					same(t, "being JSON", json.Valid([]byte(once)), json.Valid([]byte(plain)))
				}
				same(t, "reverted with no record", reverted(t, original), original)
			})
		}
	}
}

// client-go does not see these, so the check of each edit would not.
func TestUnknownValuesKeepTheirMeaning(t *testing.T) {
	for _, value := range []string{
		"{a: , b: ~, c}", "[a: , ]", "[yes, 'no', 010, 1e3, 2001-01-01, a:b]", "!!binary aGk=", "\"\\e\\U0001F600 \"", "a\n  b\n\n  c",
		"|+\n  a\n\n", "|2\n    a\n  b", ">\n  a\n  b\n\n  c\n", ">\n  a\n    b\n  c\n", ">+\n  a\n\n", "|\n  a \n  # b\n", "\n  a: &a {b: 1}\n  c: {<<: *a}",
	} {
		original := clusterOf(plainServer) + "mine: " + value + "\n"
		same(t, value, asJSON(reverted(t, pointed(t, original, vip4)), ""), asJSON(original, ""))
	}
}

func TestACommentOnAnyLineIsKept(t *testing.T) {
	const note = "# a note"
	for _, name := range []string{"original.yaml", "v1/pointed.yaml"} {
		lines := strings.Split(sample(name), "\n")
		for i, line := range lines {
			for _, noted := range []string{line + " " + note, note + "\n" + line, "    " + note + "\n" + line} {
				text := strings.Join(slices.Concat(lines[:i], []string{noted}, lines[i+1:]), "\n")
				once := pointed(t, text, vip6)
				for _, result := range []string{once, reverted(t, once), reverted(t, text)} {
					same(t, "the notes left of "+noted, strings.Count(result, note), 1)
				}
			}
		}
	}
}

func TestACommentThatTheLibraryDropsIsNotLostSilently(t *testing.T) {
	const odd = "preferences: { # odd\n  }\n"
	_, err := edited(clusterOf(plainServer)+odd, func(f *file) error { return f.point("ours", vip4) })
	wantError(t, err, `"# odd" would be lost`)

	must(edited(sample("v1/pointed.yaml")+odd, func(f *file) error {
		err := f.revert()
		same(t, "the warnings", f.Warnings, []string{`the comment "# odd" could not be kept; add it again if you need it`})
		return err
	}))
}

func TestEmptyValuesComeBackInMeaning(t *testing.T) {
	for _, line := range []string{"extensions:", "extensions: []", "extensions: null", "tls-server-name:", `tls-server-name: ""`, "proxy-url: ~"} {
		original := clusterOf(line, plainServer)
		once := pointed(t, original, vip4)
		same(t, line, routeIn(once), [3]string{vip4, "kubernetes", ""})
		same(t, line, byKubectl(reverted(t, once)), byKubectl(original))
	}
}

func TestLaterServerIsTheOneToGoBackTo(t *testing.T) {
	moved := strings.Replace(sample("v1/pointed.yaml"), "server: "+vip4, "server: https://192.0.2.12:6443", 1)
	want := [3]string{"https://192.0.2.12:6443", "kubernetes", ""}
	same(t, "reverted", routeIn(reverted(t, moved)), want)
	same(t, "pointed again, and reverted", routeIn(reverted(t, pointed(t, moved, vip4))), want)
}

func TestFilePointedByHandIsLeftAlone(t *testing.T) {
	byHand := clusterOf("server: "+vip4, "tls-server-name: kubernetes")
	same(t, "pointed", pointed(t, byHand, vip4), byHand)
}

func TestEditsThatAreRefused(t *testing.T) {
	const inPlace = "cannot be edited in place"
	for content, want := range map[string]string{
		clusterOf("server: &s https://a") + "- {name: theirs, cluster: {server: *s}}":                    inPlace,
		"clusters: [{name: theirs, cluster: &c {server: a}}, {name: ours, cluster: *c}]":                 inPlace,
		"clusters: [{name: ours, cluster: &c {server: a}}, {name: theirs, cluster: *c}]":                 inPlace,
		clusterOf(plainServer, "server: https://b"):                                                      inPlace,
		strings.Replace(sample("v1/pointed.yaml"), "version: 1", "version: 2", 1):                        "use the newer apivip",
		strings.Replace(sample("v1/pointed.yaml"), "formerURL: https://192.0.2.11:6443", "former: 1", 1): "is damaged",
	} {
		_, err := edited(content, func(f *file) error { return f.point("ours", vip6) })
		wantError(t, err, want)
	}
}

// Whatever the text, an edit does not panic, and what it writes can be undone.
func FuzzEdit(f *testing.F) {
	f.Add(sample("original.yaml"))
	f.Add(sample("v1/pointed.yaml"))
	f.Add(asJSON(sample("original.yaml"), " "))
	f.Fuzz(func(t *testing.T, content string) {
		once, err := edited(content, func(f *file) error {
			if cluster := f.config.Clusters["ours"]; cluster == nil || cluster.Server == "" {
				return os.ErrNotExist
			}
			return f.point("ours", vip6)
		})
		if before, beforeErr := edited(content, (*file).revert); err == nil && beforeErr == nil {
			same(t, "reverted", routeIn(reverted(t, once)), routeIn(before))
		}
	})
}
