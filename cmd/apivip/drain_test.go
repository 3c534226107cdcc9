package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestOperatorCommandsRefuseBadInput(t *testing.T) {
	missing := "--kubeconfig=" + filepath.Join(t.TempDir(), "gone.conf")
	for want, args := range map[string][]string{
		"`apivip drain` takes the name of one":     {"drain", "a", "b"},
		"`apivip undrain` takes the name of one":   {"undrain"},
		"--window only sets how long --wait waits": {"drain", "a", "--window=5s"},
		"--window is -1s; it must be above zero":   {"drain", "a", "--wait", "--window=-1s"},
		"--timeout needs --wait":                   {"drain", "a", "--timeout=5s"},
		"--cluster does not go with --watch":       {"status", "--cluster", "--watch"},
		"--kubeconfig and --context need":          {"status"},
		"gone.conf: no such file":                  {"drain", "a"},
		"--window is 2h0m0s":                       {"capi-hook", "--window=2h"},
		"a window of 15s needs at least 20s":       {"capi-hook", "--deadline=15s"},
	} {
		if out, _, err := execute(t.Context(), append(args, missing)...); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%v: got %v and output %q, want %q", args, err, out, want)
		}
	}
}
