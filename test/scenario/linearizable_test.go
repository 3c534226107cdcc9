package scenario_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/test/lab"
)

var (
	failoverRounds = flag.Int("failovers", 4, "how many failovers and returns TestFailoverIsLinearizable records")
	failoverSeed   = flag.Uint64("failover-seed", 1, "the seed of its faults")
)

// memberFault is one way for an apiserver to lose its etcd member.
type memberFault struct {
	name   string
	inject func(victim *lab.Server, others []*lab.Machine) time.Time
	repair func(victim *lab.Server)
}

var memberFaults = []memberFault{
	{
		"SIGKILL",
		func(s *lab.Server, _ []*lab.Machine) time.Time { return s.Etcd.Kill() },
		func(s *lab.Server) { s.Etcd.Start() },
	},
	{
		"SIGSTOP",
		func(s *lab.Server, _ []*lab.Machine) time.Time { return s.Etcd.Freeze() },
		func(s *lab.Server) { s.Etcd.Thaw() },
	},
	{
		"SIGTERM",
		func(s *lab.Server, _ []*lab.Machine) time.Time { return s.Etcd.Signal(syscall.SIGTERM) },
		func(s *lab.Server) {
			_ = s.Etcd.Wait() // it ends by the signal
			s.Etcd.Start()
		},
	},
	{
		"loss of peers",
		func(s *lab.Server, others []*lab.Machine) time.Time {
			return s.PartitionPort(lab.EtcdPeerPort, others...)
		},
		func(s *lab.Server) { s.Heal() },
	},
}

// Clients of all three apiservers race for one ConfigMap, while each apiserver in turn loses
// its etcd member, serves through the others, and goes home.
func TestFailoverIsLinearizable(t *testing.T) {
	// Alone, because on a starved machine an election can last until etcd ends every watch.
	c := newClusterAlone(t, lab.ControlPlaneOptions{})
	c.beside = c.StartHeartbeats()
	r := startCallRecorder(c, *failoverRounds)

	random := rand.New(rand.NewPCG(*failoverSeed, 0))
	faults := slices.Clone(memberFaults)
	for round := range *failoverRounds {
		if round%len(faults) == 0 {
			random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		}
		// In turn, because a member that fails again soon must be well for longer.
		fault, victim := faults[round%len(faults)], c.Servers[round%3]
		next, last := c.Servers[(round+1)%3], c.Servers[(round+2)%3]
		role := "follower"
		if round%2 == 1 {
			role = "leader"
			c.MoveLeader(victim)
		} else if c.Leader() == victim {
			c.MoveLeader(last)
		}
		r.round.Store(int64(round))
		c.waitHome(victim)
		r.waitForWrite(victim)

		struck := fault.inject(victim, []*lab.Machine{next.Machine, last.Machine})
		peer := c.waitAway(victim)
		r.waitForWrite(victim)
		time.Sleep(time.Duration(random.Int64N(int64(500 * time.Millisecond))))
		fault.repair(victim)
		c.waitHome(victim)
		r.waitForWrite(victim)
		t.Logf("round %d: %s of %s, the %s: away on %s, and home after %.1f s", round, fault.name, victim, role, peer, time.Since(struck).Seconds())
	}

	history := r.finish()
	counts := map[string]int{}
	for _, call := range history.calls {
		counts[fmt.Sprint(call.kind, " ", call.outcome)]++
	}
	t.Logf("%d calls: %v; %d events in each watch", len(history.calls), counts, len(history.watches[c.Servers[0].Name]))
	c.must(history.check())
}

const (
	historyNamespace = metav1.NamespacePublic
	callersPerServer = 3
	callTimeout      = 2 * time.Second
	longestCallPause = 60 * time.Millisecond
)

// callRecorder calls and watches through every apiserver, and keeps the history.
type callRecorder struct {
	c           *cluster
	began       time.Time
	round       atomic.Int64 // each has a ConfigMap of its own, which keeps Porcupine's searches short
	values      atomic.Int64
	stopCallers func()

	mu       sync.Mutex // guards all below
	history  apiHistory
	watchErr error
}

func roundKey(round int64) string { return fmt.Sprint("round-", round) }

func revisionOf(object *corev1.ConfigMap) revision {
	version, _ := strconv.ParseInt(object.ResourceVersion, 10, 64) // no history with a zero passes the check
	return revision{object.Name, object.Data["value"], version}
}

func startCallRecorder(c *cluster, rounds int) *callRecorder {
	r := &callRecorder{c: c, began: time.Now(), history: apiHistory{initial: map[string]revision{}, watches: map[string][]revision{}}}
	objects, since := c.Servers[0].KeptAdmin().CoreV1().ConfigMaps(historyNamespace), ""
	for round := range int64(rounds) {
		made, err := objects.Create(c.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: roundKey(round)}}, metav1.CreateOptions{})
		c.must(err)
		r.history.initial[made.Name], since = revisionOf(made), made.ResourceVersion
	}

	calling, cancel := context.WithCancel(c.t.Context())
	var callers sync.WaitGroup
	r.stopCallers = func() {
		cancel()
		callers.Wait()
	}
	c.t.Cleanup(r.stopCallers)
	for _, s := range c.Servers {
		client := s.KeptAdmin().CoreV1()
		watcher, err := client.ConfigMaps(historyNamespace).Watch(c.t.Context(), metav1.ListOptions{
			ResourceVersion: since, TimeoutSeconds: new(int64(24 * 60 * 60)),
		})
		c.must(err)
		go r.watch(s.Name, watcher)
		for range callersPerServer {
			callers.Go(func() { r.callUntilDone(calling, s.Name, client) })
		}
	}
	return r
}

// watch does not resume, because no failover may end a watch.
func (r *callRecorder) watch(server string, watcher watch.Interface) {
	defer watcher.Stop()
	ended := fmt.Errorf("the watch through %s ended", server)
	for event := range watcher.ResultChan() {
		if event.Type != watch.Modified {
			ended = fmt.Errorf("the watch through %s had the event %s: %v", server, event.Type, event.Object)
			break
		}
		r.mu.Lock()
		r.history.watches[server] = append(r.history.watches[server], revisionOf(event.Object.(*corev1.ConfigMap)))
		r.mu.Unlock()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchErr = errors.Join(r.watchErr, ended)
}

func (r *callRecorder) callUntilDone(ctx context.Context, server string, client typedcorev1.CoreV1Interface) {
	var known revision
	for ctx.Err() == nil {
		call := apiCall{revision: revision{key: roundKey(r.round.Load())}, kind: callRead, server: server}
		if known.key == call.key {
			call.kind = []callKind{callRead, callRead, callWrite, callSwap, callSwap}[rand.N(5)]
		}
		if call.kind == callSwap {
			call.expected = known.version
		}
		call = r.record(client, call)
		if call.outcome == callDone {
			known = call.revision
		}
		// A swap can win only if it follows closely on the last answer.
		if call.kind != callRead || call.outcome != callDone {
			time.Sleep(rand.N(longestCallPause))
		}
	}
}

// record makes a call, and returns it with its outcome.
func (r *callRecorder) record(client typedcorev1.CoreV1Interface, call apiCall) apiCall {
	if call.kind != callRead {
		call.value = fmt.Sprint(r.values.Add(1))
	}
	call.began = time.Since(r.began)
	answer, err := sendOnce(client.RESTClient(), call)
	call.ended = time.Since(r.began)
	switch {
	case err == nil:
		call.outcome, call.revision = callDone, revisionOf(answer)
	case call.kind == callSwap && apierrors.IsConflict(err):
		call.outcome = callConflict
	default:
		call.outcome = callUnknown
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.calls = append(r.history.calls, call)
	return call
}

// sendOnce turns client-go's retries off, which would hide the outcome of a first try.
func sendOnce(client rest.Interface, call apiCall) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	request := client.Get()
	if call.kind != callRead {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: call.key}, Data: map[string]string{"value": call.value}}
		if call.kind == callSwap {
			object.ResourceVersion = fmt.Sprint(call.expected)
		}
		request = client.Put().Body(object)
	}
	answer := new(corev1.ConfigMap)
	return answer, request.Namespace(historyNamespace).Resource("configmaps").Name(call.key).MaxRetries(0).Do(ctx).Into(answer)
}

// eventually runs a check of the history until it passes. It fails if a watch has ended.
func (r *callRecorder) eventually(check func() error) {
	r.c.t.Helper()
	r.c.Eventually(soon, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.c.must(r.watchErr)
		return check()
	})
}

// waitForWrite waits until a write that begins from now on has succeeded through the server.
func (r *callRecorder) waitForWrite(s *lab.Server) {
	r.c.t.Helper()
	since := time.Since(r.began)
	r.eventually(func() error {
		for _, call := range slices.Backward(r.history.calls) {
			if call.server == s.Name && call.kind != callRead && call.outcome == callDone && call.began > since {
				return nil
			}
		}
		return fmt.Errorf("no write has succeeded through %s", s)
	})
}

// finish returns the history up to a last write, which every watch has seen.
func (r *callRecorder) finish() (history apiHistory) {
	r.c.t.Helper()
	r.stopCallers()
	var last apiCall
	r.c.Eventually(soon, func() error {
		last = r.record(r.c.Admin().CoreV1(), apiCall{revision: revision{key: roundKey(r.round.Load())}, kind: callWrite})
		return equal("the last write", last.outcome, callDone)
	})
	r.eventually(func() error {
		history = apiHistory{r.history.initial, r.history.calls, map[string][]revision{}}
		for _, s := range r.c.Servers {
			events := r.history.watches[s.Name]
			history.watches[s.Name] = events[:slices.Index(events, last.revision)+1]
			if len(history.watches[s.Name]) == 0 {
				return fmt.Errorf("the watch through %s has not had %v", s, last.revision)
			}
		}
		return nil
	})
	return history
}
