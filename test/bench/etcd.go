package main

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apivip/apivip/test/lab"
)

type etcdSettings struct {
	setups           []etcdSetup
	faults           []memberFault
	runs, leaderRuns int
	megabytes        int
	files            gapFiles
}

func etcdFlags(flags *flag.FlagSet) func(lab.T) {
	s := etcdSettings{setups: []etcdSetup{withFailover, allMembers, ownMember}, faults: memberFaults, runs: 9, leaderRuns: 3, megabytes: 400}
	subsetVar(flags, &s.setups, "setups", "how the apiservers reach etcd")
	subsetVar(flags, &s.faults, "faults", "what befalls the member")
	boundedVar(flags, &s.runs, "runs", 0, 50, strconv.Atoi, "how often each fault strikes a follower")
	boundedVar(flags, &s.leaderRuns, "leader-runs", 0, 50, strconv.Atoi, "how often it strikes the leader")
	boundedVar(flags, &s.megabytes, "megabytes", 1, 1000, strconv.Atoi, "what is stored before a defragmentation; it takes 12 times as much memory")
	s.files.declare(flags, "the direct client's longest gaps when a follower fails")
	return func(t lab.T) { compareEtcdSetups(t, s) }
}

// subsetVar declares a flag that keeps some of the values, in their order.
func subsetVar[V any](flags *flag.FlagSet, values *[]V, name, help string) {
	var known []string
	for _, value := range *values {
		known = append(known, fmt.Sprint(value))
	}
	flags.Func(name, help+", with commas between (default "+strings.Join(known, ",")+")", func(list string) error {
		chosen := strings.Split(list, ",")
		for _, word := range chosen {
			if !slices.Contains(known, word) {
				return fmt.Errorf("%q is none of %s", word, strings.Join(known, ","))
			}
		}
		*values = slices.DeleteFunc(slices.Clone(*values), func(value V) bool { return !slices.Contains(chosen, fmt.Sprint(value)) })
		return nil
	})
}

func compareEtcdSetups(t lab.T, s etcdSettings) {
	t.Logf("Linux %s, %d CPUs. Each route has one client-go process on the apiserver whose etcd member fails.", kernelRelease(), runtime.NumCPU())
	t.Logf("Each process: GETs 10/s, writes 5/s, informers 2, timeout %v. A gap is a time without a successful GET.", requestTimeout)
	t.Logf("Gaps are median / worst. Counts are sums over all runs, each from the fault until the member is back in use.")
	gaps := make([]faultGaps, len(s.faults))
	for _, setup := range s.setups {
		t.Logf("\nBooting three kube-apiservers for the setup %s ...", setup)
		began, r := time.Now(), startEtcdRig(t, setup)
		for i, f := range s.faults {
			if f.name == defragName {
				r.cp.FillEtcd(s.megabytes)
			}
			follower := r.series(t, setup, f, false, s.runs)
			r.series(t, setup, f, true, s.leaderRuns)
			gaps[i].Fault = f.title
			gaps[i].Contenders = append(gaps[i].Contenders, follower.directGaps(setup))
		}
		t.Logf("The setup %s took %v.", setup, time.Since(began).Round(time.Second))
		for _, route := range r.routes {
			removeWorker(route.machine)
		}
		for _, server := range r.cp.Servers {
			r.cp.Discard(server)
		}
	}
	s.files.save(t, gaps)
}

// memberSeries is all the runs of one fault in one setup.
type memberSeries []memberRun

// series prints each run as it ends, and then their table.
func (r *etcdRig) series(t lab.T, setup etcdSetup, f memberFault, asLeader bool, runs int) (done memberSeries) {
	if runs == 0 {
		return nil
	}
	role := "a follower"
	if asLeader {
		role = "the leader"
	}
	t.Logf("\n%s, %s: %s", setup, role, f.title)
	for i := range runs {
		began := time.Now()
		result := r.run(f, asLeader)
		done = append(done, result)
		var gaps, problems []string
		for _, name := range r.routeNames() {
			gaps = append(gaps, name+" "+longestGap.read(result.seen[name]).in(seconds))
			problems = append(problems, strings.ReplaceAll(result.seen[name].problems(), "Its clients", "  "+name))
		}
		problems = append(problems, strings.ReplaceAll(outcome{ClientStats: result.goingHome}.problems(), "Its clients", "  the writer"))
		t.Logf("  Run %d took %.0f s, and its fault %.1f s. Gaps: %s; direct before the repair %.2f s%s",
			i+1, time.Since(began).Seconds(), result.lasted.Seconds(), strings.Join(gaps, ", "), result.firstGap.Seconds(), strings.Join(problems, ""))
	}
	limit := f.gapLimit
	if asLeader {
		election := done.gaps(elsewhere)
		limit = gapLimit(election.median.value+0.5, election.worst.value+0.5)
	}
	t.Logf("%s", done.report(r.routeNames(), limit))
	if setup == withFailover {
		t.Logf("%s", done.failoverReport())
	}
	return done
}

func (r *etcdRig) routeNames() (names []string) {
	for _, route := range r.routes {
		names = append(names, route.name)
	}
	return append(names, elsewhere)
}

func (s memberSeries) gaps(route string) spread {
	var figures []figure
	for _, r := range s {
		figures = append(figures, longestGap.read(r.seen[route]))
	}
	return spreadOver(figures)
}

func (s memberSeries) directGaps(setup etcdSetup) contenderGaps {
	own := contenderGaps{Name: string(setup)}
	for _, r := range s {
		own.Runs = append(own.Runs, gap{Seconds: r.seen[direct].LongestGap.Seconds()})
	}
	return own
}

func (s memberSeries) report(routes []string, limit spread) string {
	rows := [][]string{{"", "failed GETs", "failed writes", "cuts", "relists", "longest gap", "target " + limit.in(seconds)}}
	for _, route := range routes {
		var sum lab.ClientStats
		for _, r := range s {
			sum = sum.Add(r.seen[route].ClientStats)
		}
		gaps := s.gaps(route)
		rows = append(rows, []string{
			"  " + route,
			fmt.Sprintf("%d of %d", sum.FailedGets, sum.Gets+sum.FailedGets),
			fmt.Sprintf("%d of %d", sum.FailedWrites, sum.Writes+sum.FailedWrites),
			strconv.Itoa(sum.Dials), strconv.Itoa(sum.Relists),
			gaps.in(seconds), comparison{got: gaps, limit: limit}.verdict(),
		})
	}
	return strings.TrimSuffix(table(rows), "\n")
}

func (s memberSeries) failoverReport() string {
	var home lab.ClientStats
	failovers := 0
	for _, r := range s {
		if r.failedOver {
			failovers++
			home = home.Add(r.goingHome)
		}
	}
	return fmt.Sprintf("  It failed over in %d of %d runs. Going home failed %d of %d writes, at %d a second.",
		failovers, len(s), home.FailedWrites, home.Writes+home.FailedWrites, homeWritesPerSecond)
}
