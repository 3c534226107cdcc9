package main

import "slices"

// figure is a count, or a time in seconds.
type figure struct {
	value float64
	open  bool // the window ended first, so the truth is more than value
}

func count(n int) figure { return figure{value: float64(n)} }

func (f figure) in(u unit) string {
	if f.open {
		return ">" + u(f.value)
	}
	return u(f.value)
}

// spread is a figure over several runs.
type spread struct{ median, worst figure }

func (s spread) in(u unit) string { return s.median.in(u) + " / " + s.worst.in(u) }

func spreadOver(figures []figure) (result spread) {
	var values []float64
	for _, f := range figures {
		values = append(values, f.value)
	}
	slices.Sort(values)
	result.median.value, result.worst.value = quantile(values, 0.5), slices.Max(values)
	for _, f := range figures {
		if f.open {
			result.worst.open = true
			// One above the middle could grow for ever and not move the median.
			result.median.open = result.median.open || f.value <= values[len(values)/2]
		}
	}
	return result
}

// series is all the runs of one fault.
type series struct {
	fault fault
	runs  []run
}

func (s series) spreadOf(read func(run) figure) spread {
	var figures []figure
	for _, r := range s.runs {
		figures = append(figures, read(r))
	}
	return spreadOver(figures)
}

func (s series) of(c contender, col column) spread {
	return s.spreadOf(func(r run) figure { return col.read(r.seen[c]) })
}

func (s series) lastReset() spread { return s.spreadOf(func(r run) figure { return r.lastReset }) }

func (s series) socketsReset() spread {
	return s.spreadOf(func(r run) figure { return count(r.socketsReset) })
}

// column is a figure that every contender has.
type column struct {
	title string
	unit  unit
	read  func(outcome) figure
}

var (
	longestGap   = column{"longest gap", seconds, func(o outcome) figure { return figure{o.LongestGap.Seconds(), o.stuck > 0} }}
	notRecovered = column{"not recovered", number, func(o outcome) figure { return count(o.stuck) }}
	failedGets   = column{"failed GETs", number, func(o outcome) figure { return count(o.FailedGets) }}
	failedWrites = column{"failed writes", number, func(o outcome) figure { return count(o.FailedWrites) }}
	failures     = column{"failed GETs and writes", number, func(o outcome) figure { return count(o.FailedGets + o.FailedWrites) }}
	redials      = column{"redials", number, func(o outcome) figure { return count(o.Dials) }}
	relists      = column{"relists", number, func(o outcome) figure { return count(o.Relists) }}
	writesMissed = column{"writes missed", percent, func(o outcome) figure {
		return figure{value: max(0, 1-float64(o.Writes)/o.writesAsked)}
	}}
)
