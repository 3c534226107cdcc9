package sockets

import (
	"os"
	"testing"
)

func TestAProcessThatHasMovedIsNoWayIntoItsOldNamespace(t *testing.T) {
	now, err := inodeOf(namespacePath(os.Getpid()))
	if err != nil {
		t.Fatal(err)
	}
	left, entered := namespace{inode: now + 1, pids: []int{os.Getpid()}}, false
	if err := left.visit(func() error { entered = true; return nil }); err != nil || entered {
		t.Fatalf("it was taken for the namespace that the process is in now; error: %v", err)
	}
}
