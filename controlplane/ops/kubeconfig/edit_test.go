package kubeconfig

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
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
	f := &file{Result: Result{Path: "kubeconfig"}}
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

func TestFormat(t *testing.T) {
	same(t, "pointed", pointed(t, sample("original.yaml"), vip4), sample("v1/pointed.yaml"))
	same(t, "reverted", reverted(t, sample("v1/pointed.yaml")), sample("original.yaml"))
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

func TestLayoutsComeBackByteForByte(t *testing.T) {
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
		"tag and anchor":  clusterOf("server: !!str &unused https://cp.example.com:6443"),
		"merged":          clusterOf("<<: {disable-compression: true}", plainServer),
		"right name":      clusterOf("tls-server-name: kubernetes", plainServer),
		"extensions":      extended,
		"flow extensions": clusterOf(plainServer, "extensions: [ {name: other, extension: {}} ]"),
		"flow":            "clusters: [{name: é, cluster: {server: x}}, {name: ours, cluster: {server: 'https://cp.example.com', }}]",
		"two documents":   "---\n" + clusterOf(plainServer) + "...\n---\n" + clusterOf(plainServer),
		"JSON":            asJSON(clusterOf(plainServer), "  "),
		"JSON with tabs":  asJSON(extended, "\t"),
		"JSON on a line":  asJSON(sample("original.yaml"), ""),
	}
	savings := map[string]func(string) string{
		"as it is": func(s string) string { return s },
		"CRLF":     func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"BOM":      func(s string) string { return byteOrderMark + s },
		"UTF-16": func(s string) string {
			return string(source{body: s, mark: byteOrderMark, utf16: binary.LittleEndian}.bytes())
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
					same(t, "reverted", reverted(t, once), original)
					same(t, "reverted from another VIP", reverted(t, pointed(t, once, "https://10.96.0.1:443")), original)
					same(t, "reverted after kubectl", byKubectl(reverted(t, byKubectl(once))), byKubectl(original))
					if strings.Contains(plain, "\n") {
						same(t, "the way it is saved", once, save(pointed(t, plain, vip)))
					}
					same(t, "being JSON", json.Valid([]byte(once)), json.Valid([]byte(original)))
				}
				same(t, "reverted with no record", reverted(t, original), original)
			})
		}
	}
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
