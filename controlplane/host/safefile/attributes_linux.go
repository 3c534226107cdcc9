package safefile

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxAttribute is Linux's limit for a value, and for the list of names.
	maxAttribute = 64 << 10
	accessList   = "system.posix_acl_access"
)

// copyAttributes copies one file's extended attributes to a new file, such as its SELinux label and its ACL.
func copyAttributes(from, to *os.File) error {
	// The new file may have inherited an ACL from its directory that the old file lacks.
	fd := int(to.Fd())
	if err := unix.Fremovexattr(fd, accessList); err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	buffer := make([]byte, maxAttribute)
	size, err := unix.Flistxattr(int(from.Fd()), buffer)
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	if err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if name == "" || name == "security.ima" || name == "security.evm" { // these two are signatures of the old content
			continue
		}
		size, err := unix.Fgetxattr(int(from.Fd()), name, buffer)
		if err == nil && !hasAttribute(fd, name, string(buffer[:size])) {
			err = unix.Fsetxattr(fd, name, buffer[:size], 0)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// hasAttribute lets the caller avoid setting a label that is already right, which a policy may forbid.
func hasAttribute(fd int, name, value string) bool {
	buffer := make([]byte, maxAttribute)
	size, err := unix.Fgetxattr(fd, name, buffer)
	return err == nil && string(buffer[:size]) == value
}
