package scenario_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

// unprivileged runs apivip on a machine as a user who owns nothing but a home.
type unprivileged struct {
	c      *cluster
	on     *lab.Machine
	binary string
	home   string
}

const unprivilegedID = 65532

func (c *cluster) newUnprivileged(on *lab.Machine) unprivileged {
	c.t.Helper()
	built, err := programs.Apivip()
	c.must(err)
	content, err := os.ReadFile(built)
	c.must(err)
	u := unprivileged{c: c, on: on}
	u.binary = u.write("apivip", content)
	u.home = filepath.Dir(u.binary)
	return u
}

func (u unprivileged) write(name string, content []byte) string {
	u.c.t.Helper()
	// A program that starts meanwhile would keep the file open for writing, and so from running.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := u.c.WriteFile(filepath.Join("home", name), content)
	u.c.must(os.Chown(path, unprivilegedID, unprivilegedID))
	u.c.must(os.Chmod(path, 0o700))
	return path
}

// writeKubeconfig makes ~/.kube/config. Its current context has a token from an
// exec plugin, and the context "stranger" has none.
func (u unprivileged) writeKubeconfig(server *lab.Server, token string) {
	u.c.t.Helper()
	const version = "client.authentication.k8s.io/v1"
	ca, err := os.ReadFile(u.c.CAFile)
	u.c.must(err)
	credential := fmt.Sprintf(`{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}`, version, strings.TrimSpace(token))
	content, err := clientcmd.Write(api.Config{
		Clusters: map[string]*api.Cluster{"lab": {Server: "https://" + server.Backend().String(), CertificateAuthorityData: ca}},
		AuthInfos: map[string]*api.AuthInfo{
			"plugin":   {Exec: &api.ExecConfig{APIVersion: version, Command: "echo", Args: []string{credential}, InteractiveMode: api.NeverExecInteractiveMode}},
			"stranger": {Token: "none"},
		},
		Contexts:       map[string]*api.Context{"lab": {Cluster: "lab", AuthInfo: "plugin"}, "stranger": {Cluster: "lab", AuthInfo: "stranger"}},
		CurrentContext: "lab",
	})
	u.c.must(err)
	u.write(".kube/config", content)
}

func (u unprivileged) start(args ...string) *lab.Process {
	u.c.t.Helper()
	cmd := u.on.Command(u.binary, args...)
	cmd.Dir, cmd.Env = "/", append(cmd.Env, "HOME="+u.home)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: unprivilegedID, Gid: unprivilegedID}}
	return u.on.StartCommand(cmd)
}

// wantExit waits for a command, which must succeed or fail, and say these things.
func (c *cluster) wantExit(p *lab.Process, succeeds bool, says ...string) {
	c.t.Helper()
	if err := p.Wait(); (err == nil) != succeeds {
		c.t.Fatalf("exit: %v, after:\n%s", err, p.Log())
	}
	for _, text := range says {
		if !strings.Contains(p.Log(), text) {
			c.t.Fatalf("no %q in:\n%s", text, p.Log())
		}
	}
}

func (c *cluster) waitSaid(p *lab.Process, text string) {
	c.t.Helper()
	c.Eventually(soon, func() error { return equal("has said "+text, strings.Contains(p.Log(), text), true) })
}
