package kubelet

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apivip/apivip/test/fakeapi"
)

const kubeadms = "/etc/kubernetes/kubelet.conf"

// asKubeadmWrites has kubeadm's order of keys, in which the user comes last.
func asKubeadmWrites(ca *fakeapi.Authority) string {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	return fmt.Sprintf(`apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: %s
    server: https://127.0.0.1:7445
  name: default-cluster
contexts:
- context:
    cluster: default-cluster
    user: default-auth
  name: default-context
current-context: default-context
kind: Config
users:
- name: default-auth
  user:
    client-certificate-data: %[2]s
    client-key-data: %[2]s
`, encode(ca.PEM()), encode(ca.ClientPEM("system:node:worker")))
}

func TestAFileCutShortIsAnErrorOrGivesTheRightAnswer(t *testing.T) {
	whole := asKubeadmWrites(fakeapi.NewAuthority(t))
	root := tree(t, map[string]string{kubeadms: whole})
	want := Find(root, "")
	must(t, want.Err)
	wantPaths(t, want, kubeadms)

	var unnoticed int
	for size := len(whole) - 1; size >= 0; size-- {
		must(t, os.Truncate(filepath.Join(root, kubeadms), int64(size)))
		if k := Find(root, ""); k.Err == nil && k.CAErr == nil {
			unnoticed++
			if k.Endpoint() != want.Endpoint() {
				t.Fatalf("cut to %d bytes, it gives %+v and no error", size, k.Endpoint())
			}
		}
	}
	// What is left after a cut just before the credentials is a valid kubeconfig.
	if unnoticed > 50 {
		t.Errorf("%d of %d cuts go unnoticed", unnoticed, len(whole))
	}
}

func TestOtherFilesThatCannotBeRead(t *testing.T) {
	const unit = "/etc/systemd/system/kubelet.service"
	withCA, large := kubeconfigFor("https://127.0.0.1:7445", "certificate-authority: ca.crt"), strings.Repeat("#", 2<<20)
	for name, tc := range map[string]struct {
		files map[string]string
		want  string
	}{
		"the CA is missing":        {map[string]string{kubeadms: withCA}, "certificate authority"},
		"the CA is cut short":      {map[string]string{kubeadms: withCA, "/etc/kubernetes/ca.crt": fakeapi.NewAuthority(t).PEM()[:100]}, "certificate authority"},
		"a directory in its place": {map[string]string{kubeadms + "/file": ""}, kubeadms},
		"the unit":                 {map[string]string{unit: large}, "systemd service"},
		"an environment file":      {map[string]string{unit: "EnvironmentFile=-/env\nExecStart=kubelet $ARGS", "/env/file": ""}, "systemd service"},
	} {
		k := Find(tree(t, tc.files), "")
		if k.Err == nil {
			wantPaths(t, k, kubeadms)
		}
		if err := errors.Join(k.Err, k.CAErr); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	must(t, Find(tree(t, map[string]string{unit: "EnvironmentFile=-/absent\nExecStart=kubelet --kubeconfig=/absent"}), "").Err)
}

func TestAResetIsSeen(t *testing.T) {
	root := tree(t, map[string]string{kubeadms: asKubeadmWrites(fakeapi.NewAuthority(t))})
	joined := FindAgain(root, "", kubeadms)
	if joined.Changed() || joined.Left {
		t.Error("it has changed, though nothing happened")
	}

	must(t, os.Remove(filepath.Join(root, kubeadms)))
	reset := FindAgain(root, "", joined.Cluster().Kubeconfig)
	if !joined.Changed() || !reset.Left || Find(root, "").Left {
		t.Error("the deletion went unseen, or a node that never joined has left")
	}

	must(t, os.WriteFile(filepath.Join(root, kubeadms), []byte(asKubeadmWrites(fakeapi.NewAuthority(t))), 0o600))
	if !reset.Changed() || Find(root, "").Cluster().Equal(joined.Cluster()) {
		t.Error("the new cluster went unseen")
	}
}

func TestAStoppedKubeletIsNotTakenForAnEarlierOne(t *testing.T) {
	root := tree(t, map[string]string{"/srv/node": onTheVIP, kubeadms: kubeconfigFor("https://192.0.2.1:6443", "")})
	k := FindAgain(root, "", "/srv/node")
	wantPaths(t, k, "/srv/node")
	if got := k.Cluster().Server; got != loopback.String() {
		t.Errorf("its server is %s", got)
	}
}
