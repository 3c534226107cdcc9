// Bench measures apivip beside what people use in its place. It needs root.
//
//	go run ./test/bench datapath [-rounds N]
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/apivip/apivip/test/lab"
)

const usage = `usage: bench BENCHMARK [-rounds N]

  datapath   connect latency, round trip and throughput over plain TCP
`

// maxRounds bounds the load that a slip of the finger can cause.
const maxRounds = 100

var benchmarks = map[string]func(t lab.T, rounds int){
	"datapath": compareDatapaths,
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
	rounds := flags.Int("rounds", 15, fmt.Sprint("how often to measure each contender, from 1 to ", maxRounds))
	_ = flags.Parse(os.Args[2:]) // it exits on an error
	if *rounds < 1 || *rounds > maxRounds || flags.NArg() > 0 {
		flags.Usage()
		os.Exit(2)
	}
	lab.Main(func(t lab.T) { benchmarks[os.Args[1]](t, *rounds) })
}
