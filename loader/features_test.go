package loader

import (
	"errors"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// pretend returns the required features, with an outcome in place of each try.
func pretend(outcome func(i int) error) []feature {
	var features []feature
	for i, f := range required {
		features = append(features, feature{f.name, f.from, func() error { return outcome(i) }})
	}
	return features
}

func TestCheckNamesEveryMissingFeature(t *testing.T) {
	if err := check(pretend(func(int) error { return nil })); err != nil {
		t.Errorf("with nothing missing: %v", err)
	}
	for parity := range 2 {
		err := check(pretend(func(i int) error {
			if i%2 == parity {
				return ebpf.ErrNotSupported
			}
			return nil
		}))
		if !errors.Is(err, ebpf.ErrNotSupported) {
			t.Fatalf("got %v", err)
		}
		for i, f := range required {
			if named := strings.Contains(err.Error(), "lacks "+f.name+", which comes with "+f.from); named != (i%2 == parity) {
				t.Errorf("wrong about %s:\n%v", f.name, err)
			}
		}
	}
}

func TestCheckDoesNotBlameTheKernelForPrivilege(t *testing.T) {
	err := check(pretend(func(int) error { return unix.EPERM }))
	if !errors.Is(err, ErrPrivilege) || strings.Contains(err.Error(), "lacks") {
		t.Errorf("got %v", err)
	}
}
