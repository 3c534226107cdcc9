// Bench measures apivip beside what people use in its place. It needs root.
//
//	go run ./test/bench datapath [-rounds N]
//	go run ./test/bench failover [-runs N] [-faults NAME,...] [-window DURATION] ...
//	go run ./test/bench footprint [-window DURATION] [-nodes N]
//	go run ./test/bench guests [-rounds N] [-offloads=false]
//	go run ./test/bench rescue [-connects N]
//	go run ./test/bench scale [-agents N] [-runs N]
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"

	"github.com/apivip/apivip/test/lab"
)

const usage = `usage: bench BENCHMARK [flags]

  datapath   connect latency, round trip and throughput over plain TCP
  failover   what client-go sees while a real control plane fails
  footprint  the memory and CPU of an idle agent, and the time that restore takes
  guests     the same as datapath, for a guest behind TC or XDP
  rescue     connects from fresh processes while apiservers are killed
  scale      what 100 agents cost the control plane, and how soon the last one evicts

bench BENCHMARK -h lists the flags.
`

// Each declares its flags, and returns what to run once they are parsed.
var benchmarks = map[string]func(*flag.FlagSet) func(lab.T){
	"datapath":  datapathFlags,
	"failover":  failoverFlags,
	"footprint": footprintFlags,
	"guests":    guestsFlags,
	"rescue":    rescueFlags,
	"scale":     scaleFlags,
}

func main() {
	if len(os.Args) == 3 && os.Args[1] == meterCommand {
		meter(os.Args[2])
		return
	}
	if len(os.Args) < 2 || benchmarks[os.Args[1]] == nil {
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	}
	flags := flag.NewFlagSet(os.Args[1], flag.ExitOnError)
	benchmark := benchmarks[os.Args[1]](flags)
	_ = flags.Parse(os.Args[2:]) // it exits on an error
	if flags.NArg() > 0 {
		flags.Usage()
		os.Exit(2)
	}
	lab.Main(benchmark)
}

// boundedVar declares a flag with a range, which bounds the load that a slip of
// the finger can cause. What value holds is the default, if it is in the range.
func boundedVar[V cmp.Ordered](flags *flag.FlagSet, value *V, name string, least, most V, parse func(string) (V, error), help string) {
	help += fmt.Sprintf(", from %v to %v", least, most)
	if *value >= least {
		help += fmt.Sprintf(" (default %v)", *value)
	}
	flags.Func(name, help, func(text string) (err error) {
		if *value, err = parse(text); err == nil && (*value < least || *value > most) {
			return fmt.Errorf("it must be from %v to %v", least, most)
		}
		return err
	})
}
