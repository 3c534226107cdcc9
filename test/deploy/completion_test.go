package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apivip/apivip/test/lab/programs"
)

// Lines are typed into an interactive bash, which prints what Tab made of each.
func TestCompletionInBash(t *testing.T) {
	apivip, err := programs.Apivip()
	dir := t.TempDir()
	if err == nil {
		err = os.Symlink(apivip, filepath.Join(dir, "apivip"))
	}
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "kubelet.conf"), nil, 0o600); err != nil {
		t.Fatal(err)
	}

	const toLineStart = "\x01"
	keys := "source " + fromDebian(t, "bash-completion", "usr/share/bash-completion/bash_completion") + "\nsource <(apivip completion bash)\n"
	for _, typed := range []string{"apivip kubec\tkubel\t--rev\t", "apivip config ch\t", "apivip status --wa\t"} {
		keys += typed + toLineStart + "echo \n"
	}
	bash := exec.CommandContext(t.Context(), "setsid", "--wait", "bash", "--norc", "-i") // away from a real terminal
	bash.Dir, bash.Stdin = dir, strings.NewReader(keys)
	bash.Env = []string{"PATH=" + dir + ":/usr/bin:/bin", "HOME=" + dir, "TERM=xterm", "BASH_COMPLETION_COMPAT_DIR=" + dir}
	printed, err := bash.Output()
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "the lines", string(printed), "apivip kubeconfig kubelet.conf --revert\napivip config check\napivip status --watch\n")
}
