package lab

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FillPriorityLevel stands in for a full workload-low, the priority level that ServiceAccounts share. It
// sends their requests to a level with one seat and no queue, unless an earlier FlowSchema takes them,
// and keeps that seat taken for three minutes at most. It returns once every apiserver has answered 429.
func (cp *ControlPlane) FillPriorityLevel() (undo func()) {
	l := cp.lab
	l.t.Helper()
	const beforeServiceAccounts = 8999
	meta, all := metav1.ObjectMeta{Name: l.unique("full")}, []string{"*"}
	cp.grant(&flowcontrolv1.PriorityLevelConfiguration{ObjectMeta: meta, Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
		Type: flowcontrolv1.PriorityLevelEnablementLimited,
		Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
			// A level with no shares still runs one request at a time.
			NominalConcurrencyShares: new(int32(0)), BorrowingLimitPercent: new(int32(0)),
			LimitResponse: flowcontrolv1.LimitResponse{Type: flowcontrolv1.LimitResponseTypeReject},
		},
	}})
	cp.grant(&flowcontrolv1.FlowSchema{ObjectMeta: meta, Spec: flowcontrolv1.FlowSchemaSpec{
		PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: meta.Name},
		MatchingPrecedence:         beforeServiceAccounts,
		Rules: []flowcontrolv1.PolicyRulesWithSubjects{{
			Subjects:         []flowcontrolv1.Subject{{Kind: flowcontrolv1.SubjectKindGroup, Group: &flowcontrolv1.GroupSubject{Name: "system:serviceaccounts"}}},
			ResourceRules:    []flowcontrolv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all, ClusterScope: true}},
			NonResourceRules: []flowcontrolv1.NonResourcePolicyRule{{Verbs: all, NonResourceURLs: all}},
		}},
	}})

	ctx, cancel := context.WithTimeout(context.Background(), longestFlood)
	var running sync.WaitGroup
	stop := func() {
		cancel()
		running.Wait()
	}
	l.t.Cleanup(stop)
	for _, s := range cp.Servers {
		var rejected atomic.Bool
		running.Go(func() { s.takeSeats(ctx, &rejected) })
		s.APIServer.WaitUntil("rejecting ServiceAccounts", func() error {
			if !rejected.Load() {
				return errors.New("it has not answered 429")
			}
			return nil
		})
	}
	return l.noteFault(func() {
		stop()
		remove(cp, meta.Name, func() deleter { return cp.Admin().FlowcontrolV1().FlowSchemas() })
		remove(cp, meta.Name, func() deleter { return cp.Admin().FlowcontrolV1().PriorityLevelConfigurations() })
	}, "the priority level of ServiceAccounts is full")
}

// takeSeats keeps sending a ServiceAccount's requests whose bodies never come. One that gets a seat holds it.
func (s *Server) takeSeats(ctx context.Context, rejected *atomic.Bool) {
	client := s.httpClient(s.cp.admin)
	transport := client.Transport.(*http.Transport)
	transport.DisableKeepAlives, transport.ForceAttemptHTTP2, transport.ResponseHeaderTimeout = false, true, 0
	defer transport.CloseIdleConnections()
	var requests sync.WaitGroup
	defer requests.Wait()
	for pace := time.Tick(250 * time.Millisecond); ctx.Err() == nil; <-pace {
		requests.Go(func() {
			body, unsent := io.Pipe()
			defer context.AfterFunc(ctx, func() { unsent.Close() })()
			request, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.url(APIServerPort)+"/apis/authentication.k8s.io/v1/selfsubjectreviews", body)
			request.Header = http.Header{"Impersonate-User": {"system:serviceaccount:default:busy"}, "Content-Type": {"application/json"}}
			if response, err := client.Do(request); err == nil {
				response.Body.Close()
				rejected.CompareAndSwap(false, response.StatusCode == http.StatusTooManyRequests)
			}
		})
	}
}
