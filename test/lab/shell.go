package lab

import (
	"os"
	"path/filepath"

	"github.com/apivip/apivip/test/lab/programs"
)

// Shell is where an operator types commands: in the checkout, with helm, kubectl, kubeadm and
// apivip at hand. It has this machine's caches, and none of its logins.
type Shell struct {
	Env  []string
	host *Host
}

// NewShell opens one on the host.
func (h *Host) NewShell(env ...string) *Shell {
	l := h.lab
	l.t.Helper()
	path := ""
	for _, program := range []string{
		l.program(programs.Apivip()), l.program(programs.Helm()), l.program(programs.Kubernetes("kubectl")), l.program(programs.Kubernetes("kubeadm")),
	} {
		path += filepath.Dir(program) + ":"
	}
	return &Shell{host: h, Env: append([]string{
		"PATH=" + path + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "XDG_CACHE_HOME=" + l.program(os.UserCacheDir()), "DIST=" + h.path("dist"),
		"DOCKER_CONFIG=" + filepath.Dir(h.writeFile("docker/config.json", []byte("{}"))), "HELM_CONFIG_HOME=" + h.path("helm"), "HELM_CACHE_HOME=" + h.path("helm"), "KUBECACHEDIR=" + h.path("kubectl"),
	}, env...)}
}

// Run runs a script with sh -e, for as long as it takes, and returns all that it printed.
func (s *Shell) Run(script string, args ...string) (string, error) {
	l := s.host.lab
	l.t.Helper()
	cmd := s.host.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env = l.program(programs.Checkout()), append(cmd.Env, s.Env...)
	p := s.host.StartCommand(cmd)
	<-p.exited
	return p.Log(), p.err
}

// Type is Run for a script that must succeed.
func (s *Shell) Type(script string, args ...string) string {
	l := s.host.lab
	l.t.Helper()
	output, err := s.Run(script, args...)
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}
