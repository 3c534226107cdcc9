package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/apivip/apivip/test/lab"
)

// faultGaps is all that the chart needs of a fault. It can be saved, so that the
// chart can be drawn again without a run.
type faultGaps struct {
	Fault      string          `json:"fault"`
	Window     float64         `json:"windowSeconds"` // from the fault's start
	Contenders []contenderGaps `json:"contenders"`
}

type contenderGaps struct {
	Name string `json:"name"`
	Runs []gap  `json:"runs"`
}

type gap struct {
	Seconds float64 `json:"seconds"`
	Stuck   bool    `json:"stuck,omitempty"` // a client had not recovered when the window ended
}

func gapsOf(all []series) (gaps []faultGaps) {
	for _, s := range all {
		f := faultGaps{Fault: s.fault.title, Window: s.fault.watched().Seconds()}
		for c := range contenders {
			own := contenderGaps{Name: c.String()}
			for _, r := range s.runs {
				longest := longestGap.read(r.seen[c])
				own.Runs = append(own.Runs, gap{longest.value, longest.open})
			}
			f.Contenders = append(f.Contenders, own)
		}
		gaps = append(gaps, f)
	}
	return gaps
}

func (c contenderGaps) spread() (_ spread, stuck int) {
	var figures []figure
	for _, g := range c.Runs {
		if figures = append(figures, figure{g.Seconds, g.Stuck}); g.Stuck {
			stuck++
		}
	}
	return spreadOver(figures), stuck
}

// gapFiles says where a run leaves its gaps.
type gapFiles struct{ chart, gaps string }

func (f *gapFiles) declare(flags *flag.FlagSet, drawn string) {
	flags.StringVar(&f.chart, "chart", "", "an SVG `FILE` in which to draw "+drawn)
	flags.StringVar(&f.gaps, "gaps", "", "a JSON `FILE` in which to keep the chart's figures, for redraw")
}

// save lets the run go on after a failure, so that its report is not lost too.
func (f gapFiles) save(t lab.T, gaps []faultGaps) {
	if f.gaps != "" {
		if err := saveGaps(f.gaps, gaps); err != nil {
			t.Errorf("save the gaps: %v", err)
		}
	}
	if f.chart != "" {
		if err := saveChart(f.chart, gaps); err != nil {
			t.Errorf("draw the chart: %v", err)
		}
	}
}

func saveGaps(file string, gaps []faultGaps) error {
	text, err := json.MarshalIndent(gaps, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o644)
}

func loadGaps(file string) (gaps []faultGaps, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &gaps)
	return gaps, err
}

func saveChart(file string, gaps []faultGaps) error {
	if len(gaps) == 0 || len(gaps[0].Contenders) == 0 {
		return errors.New("there is no gap to draw")
	}
	for _, f := range gaps {
		for _, c := range f.Contenders {
			if len(c.Runs) == 0 {
				return fmt.Errorf("%s has no run of %q", c.Name, f.Fault)
			}
		}
	}
	return os.WriteFile(file, drawChart(gaps), 0o644)
}

func redrawFlags(flags *flag.FlagSet) func(lab.T) {
	from := flags.String("gaps", "docs/failover.json", "the `FILE` that failover -gaps wrote")
	to := flags.String("chart", "docs/failover.svg", "the SVG `FILE` to write")
	return func(t lab.T) {
		gaps, err := loadGaps(*from)
		if err != nil {
			t.Fatalf("read the gaps: %v", err)
		}
		if err := saveChart(*to, gaps); err != nil {
			t.Fatalf("draw the chart: %v", err)
		}
	}
}
