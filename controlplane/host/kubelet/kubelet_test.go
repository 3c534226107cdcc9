package kubelet

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/apivip/apivip/test/fakeapi"
)

var (
	loopback = netip.MustParseAddrPort("127.0.0.1:7445")
	service  = netip.MustParseAddrPort("10.96.0.1:443")
	onTheVIP = kubeconfigFor("https://127.0.0.1:7445", "")
)

func kubeconfigFor(server, cluster string) string {
	return strings.Replace(fakeapi.Kubeconfig(cluster, ""), "https://cp.invalid:6443", server, 1)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree makes a directory with these files.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
	}
	return root
}

func wantPaths(t *testing.T, k Kubelet, want ...string) {
	t.Helper()
	var got []string
	for _, use := range k.Dials(t.Context(), []netip.AddrPort{loopback, service, loopback}) {
		got = append(got, use.Path)
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		t.Errorf("the files that lead to a VIP: got %q, want %q", got, want)
	}
}

func TestAStoppedKubeletIsKnownByItsUnit(t *testing.T) {
	const (
		vendors = "/usr/lib/systemd/system/kubelet.service"
		own     = "/etc/systemd/system/kubelet.service"
	)
	for name, c := range map[string]struct {
		files map[string]string
		want  []string
	}{
		"as kubeadm writes it": {map[string]string{
			vendors: "[Service]\nExecStart=/usr/bin/kubelet --kubeconfig=/srv/old\n",
			vendors + ".d/10-kubeadm.conf": `Environment="ARGS=--bootstrap-kubeconfig=/srv/first --kubeconfig=/srv/node" OTHER=1
				EnvironmentFile=-/etc/default/kubelet
				ExecStart=
				ExecStart=/usr/bin/kubelet $ARGS $EXTRA`,
		}, []string{"/srv/node", "/srv/first"}},
		"with an environment file, which wins": {map[string]string{
			own:            "EnvironmentFile=/etc/kube.env\nEnvironment=ARGS=--kubeconfig=/srv/old\nExecStart=/bin/kubelet \\\n# no\n\t$ARGS\n",
			"etc/kube.env": "ARGS=\"--v=2 \\\r\n--node-labels=a=b\r\n--kubeconfig /srv/node\"\r\n# ARGS=--kubeconfig=/srv/old\r\n",
		}, []string{"/srv/node"}},
		"the last flag wins": {map[string]string{
			own: "EnvironmentFile=/env\nExecStart=kubelet --kubeconfig=/srv/old $EXTRA", "env": "EXTRA=--v=2 --kubeconfig=/srv/node",
		}, []string{"/srv/node"}},
		"drop-ins go by name, and the operator's hide the vendor's": {map[string]string{
			vendors:                 "ExecStart=kubelet --kubeconfig=${FILE}",
			own + ".d/10.conf":      "Environment=FILE=/srv/old",
			vendors + ".d/20.conf":  "Environment=FILE=/srv/node",
			vendors + ".d/30.conf":  "Environment=FILE=/srv/old",
			own + ".d/30.conf":      "",
			own + ".d/40.conf.save": "Environment=FILE=/srv/old",
		}, []string{"/srv/node"}},
		"a relative path": {map[string]string{own: "WorkingDirectory=/srv\nExecStart=kubelet --kubeconfig node"}, []string{"/srv/node"}},
		"a space":         {map[string]string{own: `ExecStart=kubelet --kubeconfig "/srv/a b"`}, []string{"/srv/a b"}},
		"through a shell": {map[string]string{own: `ExecStart=/bin/sh -c 'exec kubelet --kubeconfig="/srv/node"'`}, []string{"/srv/node"}},
		"another name":    {map[string]string{"/etc/systemd/system/snap.kubelet.daemon.service": "ExecStart=run --kubeconfig=/srv/node"}, []string{"/srv/node"}},
		"another program": {map[string]string{"/etc/systemd/system/kube-proxy.service": "ExecStart=kube-proxy --kubeconfig=/srv/node"}, nil},
		"no value":        {map[string]string{own: "ExecStart=kubelet --kubeconfig"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			for _, path := range []string{"/srv/node", "/srv/first", "/srv/old", "/srv/a b"} {
				c.files[path] = onTheVIP
			}
			wantPaths(t, Find(tree(t, c.files), ""), c.want...)
		})
	}
}

func TestKubeletOfEachInstallerIsSeen(t *testing.T) {
	for _, path := range []string{
		"/etc/kubernetes/kubelet.conf", "/var/lib/rancher/k3s/agent/kubelet.kubeconfig", "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
	} {
		wantPaths(t, Find(tree(t, map[string]string{path: onTheVIP}), ""), path)
	}
}

func TestKubeletIsSeenOnceBehindALinkOfTheHost(t *testing.T) {
	root := tree(t, map[string]string{
		"/data/kubelet.conf": onTheVIP, "/etc/systemd/system/kubelet.service": "ExecStart=kubelet --kubeconfig=/etc/kubernetes/kubelet.conf",
	})
	must(t, os.Symlink("/data", filepath.Join(root, "etc/kubernetes")))
	wantPaths(t, Find(root, ""), "/etc/kubernetes/kubelet.conf")
}

// standIn starts a shell under kubelet's name and with its flags, and returns its ID.
func standIn(t *testing.T, dir string, flags ...string) string {
	program := filepath.Join(t.TempDir(), "kubelet")
	must(t, os.Symlink("/bin/sh", program))
	cmd := exec.Command(program, append([]string{"-c", "echo; read line", "kubelet"}, flags...)...)
	cmd.Dir = dir
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	must(t, errors.Join(inErr, outErr, cmd.Start()))
	t.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
	_, err := out.Read(make([]byte, 1))
	must(t, err)
	return fmt.Sprintln(cmd.Process.Pid)
}

func TestARunningKubeletIsKnownByItsFlags(t *testing.T) {
	// They are not among the host's files, as a container's are not.
	dir := tree(t, map[string]string{"node": onTheVIP, "first": onTheVIP, "nested": onTheVIP})
	host := tree(t, map[string]string{"/etc/kubernetes/kubelet.conf": onTheVIP}) // left by an earlier installer
	nested := standIn(t, dir, "--kubeconfig=nested")
	cgroup := tree(t, map[string]string{ // a stand-in too
		"cgroup.procs": fmt.Sprintln(0, os.Getpid()),
		"runtime.slice/kubelet.service/cgroup.procs":            standIn(t, dir, "--kubeconfig", "node", "--bootstrap-kubeconfig="+dir+"/first"),
		"kubepods/pod/cgroup.procs":                             nested,
		"kubelet.slice/kubelet-kubepods.slice/pod/cgroup.procs": nested,
	})
	k := Find(host, cgroup)
	wantPaths(t, k, dir+"/node", dir+"/first")
	if k.Cgroup != "runtime.slice" {
		t.Errorf("got the cgroup %q", k.Cgroup)
	}
}

func TestARunningKubeletHasNotLeft(t *testing.T) {
	host := tree(t, nil)
	cgroup := tree(t, map[string]string{"cgroup.procs": standIn(t, host)})
	if FindAgain(host, cgroup, kubeadms).Left {
		t.Error("a kubeconfig that is being renewed passes for a reset")
	}
}

func TestWhichServersAreVIPs(t *testing.T) {
	const path = "/etc/kubernetes/kubelet.conf"
	otherContext := strings.Replace(kubeconfigFor("https://192.0.2.1:6443", ""),
		"users:", "- {name: other, cluster: {server: 'https://127.0.0.1:7445'}}\nusers:", 1)
	for content, want := range map[string][]string{
		kubeconfigFor("https://localhost:7445/", ""):         {path},
		kubeconfigFor("127.0.0.1:7445", ""):                  {path},
		kubeconfigFor("https://[::ffff:127.0.0.1]:7445", ""): {path},
		kubeconfigFor("https://10.96.0.1", ""):               {path},
		kubeconfigFor("https://127.0.0.1:6443", ""):          nil,
		kubeconfigFor("https://192.0.2.1:7445", ""):          nil,
		kubeconfigFor("", ""):                                nil,
		otherContext:                                         nil,
		"{":                                                  nil,
	} {
		wantPaths(t, Find(tree(t, map[string]string{path: content}), ""), want...)
	}
}

func TestOnlyItsOwnClusterAnswersKubelet(t *testing.T) {
	ca := fakeapi.NewAuthority(t)
	gone := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue("kubernetes"), http.NotFound)
	for name, server := range map[string]*fakeapi.Server{
		"its own":      fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue("kubernetes"), http.NotFound),
		"another name": fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue("other"), http.NotFound),
		"another CA":   fakeapi.Serve(t, fakeapi.HTTP2, fakeapi.NewAuthority(t).Issue("kubernetes"), http.NotFound),
		"nothing":      gone,
	} {
		if server == gone {
			gone.Exit()
		}
		root := tree(t, map[string]string{
			"/etc/kubernetes/kubelet.conf": kubeconfigFor(server.URL, "tls-server-name: kubernetes, certificate-authority: pki/ca.crt"),
			"/etc/kubernetes/pki/ca.crt":   ca.PEM(),
		})
		uses := Find(root, "").Dials(t.Context(), []netip.AddrPort{server.Address})
		if len(uses) != 1 || uses[0].Answers(t.Context(), new(net.Dialer)) != (name == "its own") {
			t.Errorf("%s: got the wrong answer for %v", name, uses)
		}
		if uses[0].Answers(t.Context(), failingOnce()) != (name == "its own") {
			t.Errorf("%s: got the wrong answer behind a balancer whose first pick is gone", name)
		}
	}
}

func TestASilentAddressHoldsUpNoOther(t *testing.T) {
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue("kubernetes"), http.NotFound)
	root := tree(t, map[string]string{
		"/etc/kubernetes/kubelet.conf": kubeconfigFor(server.URL, "tls-server-name: kubernetes, certificate-authority: pki/ca.crt"),
		"/etc/kubernetes/pki/ca.crt":   ca.PEM(),
	})
	silent, otherTried := netip.MustParseAddrPort("127.0.0.1:1"), make(chan struct{})
	tried := sync.OnceFunc(func() { close(otherTried) })
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		if address != silent.String() {
			tried()
			return nil
		}
		select {
		case <-otherTried:
		case <-time.After(10 * time.Second):
			t.Error("the other address had to wait")
		}
		return syscall.ETIMEDOUT
	}}
	got := Find(root, "").WhereClusterAnswers(t.Context(), dialer, []netip.AddrPort{silent, server.Address})
	if !slices.Equal(got, []netip.AddrPort{server.Address}) {
		t.Errorf("got %v, want only %s", got, server.Address)
	}
}

func failingOnce() *net.Dialer {
	next := error(syscall.ECONNRESET)
	return &net.Dialer{Control: func(string, string, syscall.RawConn) (err error) {
		err, next = next, nil
		return err
	}}
}
