package client_test

import (
	"encoding/base64"
	"encoding/binary"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/host/safefile"
	"github.com/apivip/apivip/test/fakeapi"
)

const (
	caFile     = "certificate-authority: ca.crt"
	tokenFile  = "tokenFile: token"
	clientFile = "client-certificate: client.pem, client-key: client.pem"
)

// node is a directory with a kubeconfig and the files that it may name.
type node struct {
	t       *testing.T
	dir     string
	reports chan error
}

func newNode(t *testing.T, ca *fakeapi.Authority, kubeconfig string) node {
	n := node{t, t.TempDir(), make(chan error, 1000)}
	n.write("kubeconfig", kubeconfig)
	n.write("ca.crt", ca.PEM())
	n.write("token", "first\n")
	n.write("client.pem", ca.ClientPEM("first"))
	return n
}

func (n node) write(name, content string) {
	if err := safefile.Replace(filepath.Join(n.dir, name), strings.NewReader(content), 0o600); err != nil {
		n.t.Fatal(err)
	}
}

func (n node) load() (*client.Credentials, error) {
	return client.LoadCredentials(filepath.Join(n.dir, "kubeconfig"), func(err error) { n.reports <- err })
}

func (n node) dialer() client.Dialer {
	credentials, err := n.load()
	if err != nil {
		n.t.Fatal(err)
	}
	return client.Dialer{Credentials: credentials}
}

func caller(r *http.Request) string {
	if certificates := r.TLS.PeerCertificates; len(certificates) > 0 {
		return "certificate " + certificates[0].Subject.CommonName
	}
	return r.Header.Get("Authorization")
}

func whoAmI(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, caller(r)) }

// ask returns the body of the answer to a GET, or the error's text.
func ask(transport http.RoundTripper) string {
	response, err := (&http.Client{Transport: transport}).Get("https://kubernetes/")
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func askAfresh(dialer client.Dialer, server *fakeapi.Server) string {
	transport := dialer.Transport(server.Address)
	defer transport.Close()
	return ask(transport)
}

func TestKubeconfigForms(t *testing.T) {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(client.ServerName), whoAmI)
	data := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	client := data(ca.ClientPEM("embedded"))
	plain := fakeapi.Kubeconfig(caFile, "token: inline")
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+plain)))

	for name, c := range map[string]struct{ kubeconfig, want string }{
		"relative token":       {fakeapi.Kubeconfig(caFile, tokenFile), "Bearer first"},
		"relative certificate": {fakeapi.Kubeconfig(caFile, clientFile), "certificate first"},
		"embedded data": {fakeapi.Kubeconfig("certificate-authority-data: "+data(ca.PEM()),
			"client-certificate-data: "+client+", client-key-data: "+client), "certificate embedded"},
		"another server name": {fakeapi.Kubeconfig(caFile+", tls-server-name: lb.invalid", "token: inline"), "Bearer inline"},
		"token and a newline": {fakeapi.Kubeconfig(caFile, `token: "inline\n"`), "Bearer inline"},
		"CRLF":                {strings.ReplaceAll(plain, "\n", "\r\n"), "Bearer inline"},
		"BOM":                 {"\ufeff" + plain, "Bearer inline"},
		"UTF-16":              {string(wide), "Bearer inline"},
	} {
		t.Run(name, func(t *testing.T) {
			dialer := newNode(t, ca, c.kubeconfig).dialer()
			if got := askAfresh(dialer, server); got != c.want {
				t.Errorf("the server saw %q, want %q", got, c.want)
			}
			if got := dialer.Credentials.Server(); got != "https://cp.invalid:6443" {
				t.Errorf("the server's URL is %q", got)
			}
		})
	}
}

func TestKubeconfigErrors(t *testing.T) {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	edit := func(from, to string) string {
		return strings.Replace(fakeapi.Kubeconfig(caFile, tokenFile), from, to, 1)
	}
	for name, c := range map[string]struct{ kubeconfig, want string }{
		"empty":              {"", "is empty"},
		"another file":       {"apiVersion: v1\nkind: Pod\n", "is not a kubeconfig"},
		"too large":          {strings.Repeat("#", safefile.MaxSize+1), "limit of 1 MiB"},
		"no current-context": {edit("current-context: here", ""), "kubectl config use-context"},
		"unknown context":    {edit("current-context: here", "current-context: there"), `no context "there"`},
		"unknown cluster":    {edit("cluster: ours", "cluster: theirs"), `no cluster "theirs"`},
		"unknown user":       {edit("user: agent", "user: agnet"), `no user "agnet"`},
		"no server":          {edit(`server: "https://cp.invalid:6443",`, ""), "no server"},
		"no CA":              {edit(caFile, ""), "no cluster CA"},
		"plain HTTP":         {edit("https:", "http:"), "an https:// server"},
		"insecure":           {edit(caFile, "insecure-skip-tls-verify: true"), "in place of insecure-skip-tls-verify"},
		"insecure with a CA": {edit(caFile, caFile+", insecure-skip-tls-verify: true"), "insecure"},
		"missing CA":         {edit("ca.crt", "gone.crt"), "gone.crt"},
		"CA is no PEM":       {edit("ca.crt", "token"), "root certificates"},
		"redacted":           {edit(caFile, "certificate-authority-data: DATA+OMITTED"), "config view --raw"},
		"a path for data":    {edit(caFile, "certificate-authority-data: ca.crt"), "base64 -w0"},
		"empty token":        {edit(tokenFile, "tokenFile: "+os.DevNull), "holds no token"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, ca, c.kubeconfig)
			_, err := n.load()
			if path := filepath.Join(n.dir, "kubeconfig"); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) {
				t.Errorf("got %v, want the file's name and %q", err, c.want)
			}
		})
	}
}

func TestNoCredentials(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	if _, err := client.LoadCredentials("", nil); err == nil || !strings.Contains(err.Error(), "pass --kubeconfig") {
		t.Errorf("got %v, want the remedy", err)
	}
}

func TestNewTokenIsUsed(t *testing.T) {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(client.ServerName), whoAmI)
	n := newNode(t, ca, fakeapi.Kubeconfig(caFile, tokenFile))
	transport := n.dialer().Transport(server.Address)
	defer transport.Close()

	for _, token := range []string{"first", "second"} {
		n.write("token", token)
		if got := ask(transport); got != "Bearer "+token {
			t.Errorf("the server saw %q, want the %s token", got, token)
		}
	}
}

// A certificate belongs to a connection, and a watch can hold that for an hour.
func TestNewCertificateIsUsedAfter401(t *testing.T) {
	t.Parallel()
	fakeapi.EachProtocol(t, func(t *testing.T, protocol fakeapi.Protocol) {
		ca := fakeapi.NewAuthority(t)
		events := make(chan string, 1)
		server := fakeapi.Serve(t, protocol, ca.Issue(client.ServerName), func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("watch") {
				fakeapi.Collection("", events)(w, r)
				return
			}
			if caller(r) == "certificate first" {
				w.WriteHeader(http.StatusUnauthorized)
			}
			whoAmI(w, r)
		})
		n := newNode(t, ca, fakeapi.Kubeconfig(caFile, clientFile))
		transport := n.dialer().Transport(server.Address)
		watch, err := (&http.Client{Transport: transport}).Get("https://kubernetes/?watch")
		if err != nil {
			t.Fatal(err)
		}

		n.write("client.pem", ca.ClientPEM("second"))
		fakeapi.Until(t, "the new certificate is shown", func() bool { return ask(transport) == "certificate second" })

		events <- "still here"
		if _, err := watch.Body.Read(make([]byte, 1)); err != nil {
			t.Errorf("the watch broke: %v", err)
		}
		watch.Body.Close()
		fakeapi.Until(t, "only the new connection is left", func() bool { return server.Open.Load() == 1 })
	})
}

func TestNewAuthorityIsUsed(t *testing.T) {
	t.Parallel()
	old, renewed := fakeapi.NewAuthority(t), fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, renewed.Issue(client.ServerName), whoAmI)
	n := newNode(t, old, fakeapi.Kubeconfig(caFile, tokenFile))
	dialer := n.dialer()
	if got := askAfresh(dialer, server); !strings.Contains(got, "unknown authority") {
		t.Fatalf("with the old CA: %s", got)
	}
	n.write("ca.crt", old.PEM()+renewed.PEM())
	fakeapi.Until(t, "the server is trusted", func() bool { return askAfresh(dialer, server) == "Bearer first" })
}

func TestLastGoodCredentialsOutliveTheirFiles(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"kubeconfig", "ca.crt", "token"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			ca := fakeapi.NewAuthority(t)
			server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(client.ServerName), whoAmI)
			n := newNode(t, ca, fakeapi.Kubeconfig(caFile, tokenFile))
			dialer := n.dialer()

			n.write(file, "")
			fakeapi.Until(t, "the damage is reported", func() bool {
				reported := len(n.reports) > 0 && <-n.reports != nil
				if got := askAfresh(dialer, server); got != "Bearer first" {
					t.Fatalf("the server saw %q", got)
				}
				return reported
			})
		})
	}
}
