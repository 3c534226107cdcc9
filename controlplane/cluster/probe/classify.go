package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// maxDetail bounds how much of a server's text gets into logs and status.
const maxDetail = 200

// ownFaults mean that this node ran out of a resource, and say nothing about the backend.
var ownFaults = []error{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOBUFS, unix.EAGAIN}

// outcome returns a result whose detail is cut to maxDetail.
func outcome(result model.Result, detail any) model.Probed {
	return model.Probed{Result: result, Detail: fmt.Sprintf("%.*s", maxDetail, detail)}
}

// classifyError returns the outcome of a probe that ended with err, which may be nil.
func classifyError(err error, probe model.Probe) model.Probed {
	switch {
	case err == nil:
		return model.Probed{Result: model.Passed}
	case errors.Is(err, context.Canceled), slices.ContainsFunc(ownFaults, func(fault error) bool { return errors.Is(err, fault) }):
		return outcome(model.Inconclusive, err)
	case errors.Is(err, unix.ECONNREFUSED):
		return outcome(model.Refused, "connection refused")
	case errors.As(err, new(client.DialError)) && !errors.Is(err, unix.ECONNRESET):
		return unanswered(err)
	case client.IsForeign(err):
		return outcome(model.Foreign, err)
	case errors.Is(err, context.DeadlineExceeded):
		return outcome(model.Hung, fmt.Sprintf("no response in %s", probe.Timeout))
	}
	return outcome(model.Failed, err)
}

func unanswered(err error) model.Probed {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno // without the address, which the probe already has
	}
	probed := outcome(model.Unanswered, err)
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		probed.Cause = model.TimedOut
	}
	return probed
}

func classifyResponse(code int, body string, check model.Check) model.Probed {
	status := fmt.Sprintf("%d %s", code, http.StatusText(code))
	switch code {
	case http.StatusOK:
		return model.Probed{Result: model.Passed}
	case http.StatusUnauthorized:
		return outcome(model.Unauthorized, status)
	case http.StatusTooManyRequests:
		return outcome(model.Throttled, status)
	case http.StatusForbidden:
		return outcome(model.Forbidden, status)
	}

	failed := failedChecks(body)
	switch {
	case check.Reads():
		return outcome(model.Failed, "a read got "+status)
	case check != model.Readyz || len(failed) == 0:
		return outcome(model.Failed, status)
	case slices.Contains(failed, "shutdown"):
		return outcome(model.ShuttingDown, "shutting down")
	}
	probed := outcome(model.Failed, fmt.Sprintf("%d from /readyz: %s", code, strings.Join(failed, ", ")))
	if slices.ContainsFunc(failed, func(name string) bool { return strings.HasPrefix(name, "etcd") }) {
		probed.Cause = model.EtcdUnready
	}
	return probed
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
