// Command mkimage wraps a static apivip binary in its image, for `make image`.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"

	"github.com/apivip/apivip/deploy/image"
)

func main() {
	name := flag.String("name", "", "the image's `NAME:TAG` (default: the chart's)")
	flag.Parse()
	if flag.NArg() != 2 {
		fmt.Fprintln(os.Stderr, "usage: mkimage [-name NAME:TAG] BINARY TAR")
		os.Exit(2)
	}
	if err := write(*name, flag.Arg(0), flag.Arg(1)); err != nil {
		fmt.Fprintln(os.Stderr, "mkimage:", err)
		os.Exit(1)
	}
}

func write(name, binary, tar string) error {
	byDefault, err := image.InChart("deploy/chart")
	if err != nil {
		return err
	}
	apivip := image.Apivip(cmp.Or(name, byDefault.String()), binary)
	if err := apivip.Write(tar); err != nil {
		return err
	}
	fmt.Printf("%s holds %s\n", tar, apivip.Name)
	return nil
}
