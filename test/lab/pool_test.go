package lab_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/apivip/apivip/test/lab"
)

// forgiving notes the errors of a borrower that is meant to get one.
type forgiving struct {
	*testing.T
	errors []string
}

func (f *forgiving) Errorf(format string, args ...any) {
	f.errors = append(f.errors, fmt.Sprintf(format, args...))
}

func TestAPoolLendsOnlyAnUnbrokenControlPlane(t *testing.T) {
	pool := lab.Pool{Options: lab.ControlPlaneOptions{Servers: 1}}
	defer pool.Close(t)
	var (
		server *lab.Server
		worker *lab.Machine
	)
	watchChanges := func(l *lab.Lab, cp *lab.ControlPlane) {
		worker = l.NewMachine("worker")
		client := cp.StartClient(worker, lab.ClientOptions{Kubeconfig: cp.Kubeconfig(server.Backend()), Informers: 1})
		client.WaitUntil("seeing changes", func() error {
			if stats := client.Stats(); stats.Events == 0 {
				return fmt.Errorf("it has seen %v", stats)
			}
			return nil
		})
	}

	t.Run("the first borrower", func(t *testing.T) {
		l, cp := pool.Borrow(t)
		server = cp.Servers[0]
		watchChanges(l, cp)
	})
	if _, err := os.Stat(worker.Cgroup); err == nil {
		t.Error("the first borrower's machine is still there")
	}

	var second forgiving
	t.Run("the second borrower", func(t *testing.T) {
		second.T = t
		l, cp := pool.Borrow(&second)
		if cp.Servers[0] != server {
			t.Fatal("the pool booted another control plane")
		}
		watchChanges(l, cp)
		server.APIServer.Kill()
	})
	if got := strings.Join(second.errors, "\n"); !strings.Contains(got, "kube-apiserver on cp-a has ended") {
		t.Errorf("the borrower that killed the apiserver got the errors %q", got)
	}
	if _, err := os.Stat(server.Cgroup); err == nil {
		t.Error("the broken control plane was kept")
	}
}
