package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// maxDetail bounds how much of a server's text gets into logs and status.
const maxDetail = 200

// ownFaults say that this node ran out of something.
var ownFaults = []error{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOBUFS, unix.EAGAIN}

func classifyError(err error, probe model.Probe) (model.Result, string) {
	detail := fmt.Sprintf("%.*s", maxDetail, err)
	switch {
	case errors.Is(err, context.Canceled), slices.ContainsFunc(ownFaults, func(fault error) bool { return errors.Is(err, fault) }):
		return model.Inconclusive, detail
	case errors.Is(err, unix.ECONNREFUSED):
		return model.Refused, "connection refused"
	case errors.As(err, new(client.DialError)) && !errors.Is(err, unix.ECONNRESET):
		return model.Unanswered, detail
	case client.IsForeign(err):
		return model.Foreign, detail
	case errors.Is(err, context.DeadlineExceeded):
		return model.Hung, fmt.Sprintf("no response in %s", probe.Timeout)
	}
	return model.Failed, detail
}

func classifyResponse(code int, body string, check model.Check) (model.Result, string) {
	status := fmt.Sprintf("%d %s", code, http.StatusText(code))
	switch {
	case code == http.StatusOK:
		return model.Passed, ""
	case code == http.StatusUnauthorized:
		return model.Unauthorized, status
	case code == http.StatusTooManyRequests:
		return model.Inconclusive, status
	case check != model.Readyz:
		return model.Failed, status
	}

	failed := failedChecks(body)
	if slices.Contains(failed, "shutdown") {
		return model.ShuttingDown, "shutting down"
	}
	if len(failed) > 0 {
		status = fmt.Sprintf("%d from /readyz: %.*s", code, maxDetail, strings.Join(failed, ", "))
	}
	return model.Failed, status
}

// failedChecks reads lines such as "[-]etcd-readiness failed: reason withheld".
func failedChecks(body string) []string {
	var names []string
	for line := range strings.Lines(body) {
		if rest, failed := strings.CutPrefix(line, "[-]"); failed {
			name, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			names = append(names, name)
		}
	}
	return names
}
