// Package vm_test runs what needs a kernel of its own: the tests of the BPF
// programs on the kernels that users have, and apivip under a real kubelet.
package vm_test

import (
	"flag"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/vm/guest"
)

var (
	inGuest = flag.String("in-guest", ".", "run only the kernel tests that match this regexp")
	arm     = flag.Bool("arm64", false, "run the kernel tests on arm64, in place of amd64")
)

func TestKernel(t *testing.T) {
	type kernel struct {
		series, machine string
		system          guest.System
	}
	kernels := []kernel{{"6.1", "x86_64", guest.Linux61}, {"6.12", "x86_64", guest.Linux612}}
	if *arm {
		kernels = []kernel{{"6.1", "aarch64", guest.Linux61Arm}}
	}
	outputs := make([]strings.Builder, len(kernels))
	t.Cleanup(func() { // the guests' output is long, and interleaved
		for i := range outputs {
			if failed := failures(outputs[i].String()); failed != "" {
				t.Logf("on %s:\n%s", kernels[i].series, failed)
			}
		}
	})
	for i, kernel := range kernels {
		t.Run(kernel.series, func(t *testing.T) {
			t.Parallel()
			arch := kernel.system.Arch
			g := guest.New(t, lab.New(t), "kernel", kernel.system, func(disk guest.Disk) {
				disk.Copy(must(arch.BuildTests("test/kernel"))(t), "/opt/lab/kernel.test")
				disk.Copy(must(arch.Build("test/lab/cmd/dialer"))(t), "/opt/lab/dialer")
				disk.Copy(must(arch.Build("cmd/apivip"))(t), "/opt/lab/apivip")
			})
			g.OwnTime = true // some of the tests race a timer of the kernel's
			g.PowerOn()
			if runs := strings.Fields(must(g.Run("uname -rm"))(t)); !strings.HasPrefix(runs[0], kernel.series+".") || runs[1] != kernel.machine {
				t.Fatalf("the guest runs Linux %s", runs)
			}

			output := &outputs[i]
			script := fmt.Sprintf("%s=/opt/lab /opt/lab/kernel.test -test.v -test.timeout=15m -test.run='%s' 2>&1", programs.PrebuiltEnv, *inGuest)
			if err := g.Stream(t.Context(), script, io.MultiWriter(t.Output(), output)); err != nil {
				t.Fatalf("the tests in the guest: %v", err)
			}
			if !strings.Contains(output.String(), "--- PASS") || strings.Contains(output.String(), "--- SKIP") {
				t.Fatal("the guest did not run every test")
			}
		})
	}
}

// failures returns the last few lines that each failed test wrote itself, from the output of -test.v.
func failures(output string) (summary string) {
	var said []string
	for line := range strings.Lines(output) {
		switch {
		case strings.Contains(line, "_test.go:"):
			said = append(said, line)
		case strings.HasPrefix(line, "--- FAIL"):
			summary, said = summary+line+strings.Join(said[max(0, len(said)-3):], ""), nil
		case strings.HasPrefix(line, "--- PASS"):
			said = nil
		}
	}
	return summary
}

// must turns a call's results into its value, or a failure of the test.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
