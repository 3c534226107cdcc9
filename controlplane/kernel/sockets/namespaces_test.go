package sockets

import (
	"errors"
	"os"
	"testing"
)

func TestAProcessThatHasMovedIsNoWayIntoItsOldNamespace(t *testing.T) {
	now := namespaceOf(os.Getpid(), "net")
	if now == 0 {
		t.Fatal("this process has no network namespace")
	}
	left, entered := namespaces{now + 1: {os.Getpid()}}, false
	if err := left.visit(func(uint64) error { entered = true; return nil }); err != nil || entered || len(left) != 1 {
		t.Fatalf("it was taken for the namespace that the process is in now; error: %v", err)
	}
}

func TestAFailureDoesNotPassForHiddenProcesses(t *testing.T) {
	// The kernel lists a process of another PID namespace as 0.
	node := Node{Cgroup: t.TempDir()}
	if err := os.WriteFile(node.Cgroup+"/cgroup.procs", []byte("0\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := node.everywhere(func(uint64) error { return nil })
	if !errors.Is(err, ErrHidden) {
		t.Errorf("with no other failure the error is %v", err)
	}
	failure := errors.New("no raw socket")
	err = node.everywhere(func(uint64) error { return failure })
	if errors.Is(err, ErrHidden) || !errors.Is(err, failure) {
		t.Errorf("with another failure the error is %v", err)
	}
}
