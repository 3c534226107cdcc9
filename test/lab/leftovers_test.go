package lab_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apivip/apivip/test/lab"
)

const asProgram = "LAB_TEST_AS_PROGRAM"

// TestMain lets the test binary stand in for a program that uses the lab.
func TestMain(m *testing.M) {
	if os.Getenv(asProgram) == "" {
		os.Exit(m.Run())
	}
	lab.Main(func(t lab.T) {
		machine := lab.New(t).NewMachine("worker")
		sleeper := machine.NewPod("pod").Start("sleep", "60")
		t.Logf("%d %s %s", sleeper.Pid(), filepath.Dir(machine.Cgroup), filepath.Dir(filepath.Dir(machine.StateDir)))

		switch order, _ := bufio.NewReader(os.Stdin).ReadString('\n'); order {
		case "fail\n":
			t.Fatalf("as ordered")
		case "panic\n":
			panic("as ordered")
		}
	})
}

func TestNothingIsLeftBehind(t *testing.T) {
	for name, ending := range map[string]struct {
		order  string
		signal syscall.Signal
		status int
	}{
		"return":  {order: "return"},
		"failure": {order: "fail", status: 1},
		"panic":   {order: "panic", status: 1},
		"Ctrl-C":  {signal: syscall.SIGINT, status: 130},
		"kill":    {signal: syscall.SIGKILL, status: -1},
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			program := exec.CommandContext(t.Context(), os.Args[0])
			program.Env = append(os.Environ(), asProgram+"=1")
			stdin, _ := program.StdinPipe() // if these fail, so does what follows
			stdout, _ := program.StdoutPipe()
			if err := program.Start(); err != nil {
				t.Fatal(err)
			}
			var sleeper, cgroup, dir string
			if _, err := fmt.Fscan(stdout, &sleeper, &cgroup, &dir); err != nil {
				t.Fatal(err)
			}

			var err error
			if ending.signal != 0 {
				err = program.Process.Signal(ending.signal)
			} else {
				_, err = fmt.Fprintln(stdin, ending.order)
			}
			if err != nil {
				t.Fatal(err)
			}
			if err := program.Wait(); program.ProcessState.ExitCode() != ending.status {
				t.Errorf("the program ended with %v, want status %d", err, ending.status)
			}

			l.Eventually(5*time.Second, func() error {
				if line, _ := os.ReadFile("/proc/" + sleeper + "/cmdline"); strings.Contains(string(line), "sleep") {
					return fmt.Errorf("process %s lives on", sleeper)
				}
				return nil
			})
			if ending.signal == syscall.SIGKILL {
				lab.New(t) // sweeps
			}
			for _, path := range []string{cgroup, dir} {
				if _, err := os.Stat(path); err == nil {
					t.Errorf("%s is left", path)
				}
			}
		})
	}
}
