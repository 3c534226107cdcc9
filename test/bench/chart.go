package main

// The chart has a panel for each fault and a bar for each contender, all to one
// scale. It has no background, and its colours stand out from white and from
// GitHub's dark alike. None carries a meaning that a shape or a word does not.

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

const (
	chartStyle = `text { font: 13px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #737b85 }
.title { font-size: 16px; font-weight: 600 }
.fault { font-weight: 600 }
.name { text-anchor: end }
path.peer { fill: #8c949e }
.own { fill: #1f7ae0; font-weight: 600 }
.worst { stroke: #737b85; stroke-width: 1.5; fill: none }
.stuck { stroke: #c9660a; fill: #c9660a; fill-opacity: 0.15 }`

	// In pixels.
	namesWidth   = 112.0
	panelWidth   = 256.0
	panelMargin  = 12.0
	headerHeight = 58.0
	rowHeight    = 21.0
	barHeight    = 13.0
	labelMargin  = 6.0
	letterWidth  = 6.3 // on the wide side, as the reader's font is not known

	panelsAcross = 3
)

// bar is one contender's gaps in one fault.
type bar struct {
	spread
	label string
	class string
}

func barOf(f faultGaps, c contenderGaps) bar {
	gaps, stuck := c.spread()
	b := bar{spread: gaps, label: fmt.Sprintf("%.1f s", gaps.median.value), class: "peer"}
	if c.Name == apivip.String() {
		b.class = "own"
	}
	switch {
	case stuck == len(c.Runs):
		b.label = fmt.Sprintf("not recovered in %.0f s", f.Window)
	case gaps.median.open:
		b.label = fmt.Sprintf("%d of %d not recovered", stuck, len(c.Runs))
	case stuck > 0:
		b.label += fmt.Sprintf("; %d not recovered", stuck)
	}
	return b
}

// scaleOf returns the most pixels to a second at which every bar and its label fit.
func scaleOf(gaps []faultGaps) float64 {
	scale := math.Inf(1)
	for _, f := range gaps {
		for _, c := range f.Contenders {
			b := barOf(f, c)
			room := panelWidth - panelMargin - labelMargin - letterWidth*float64(len(b.label))
			scale = min(scale, room/max(b.worst.value, 1))
		}
	}
	return scale
}

type canvas struct{ bytes.Buffer }

func (c *canvas) text(class string, x, y float64, words string) {
	fmt.Fprintf(c, `<text class="%s" x="%.1f" y="%.1f" dy="0.35em">%s</text>`+"\n", class, x, y, html.EscapeString(words))
}

func (c *canvas) path(class, format string, args ...any) {
	fmt.Fprintf(c, `<path class="%s" d="%s"/>`+"\n", class, fmt.Sprintf(format, args...))
}

// bar starts at x, and has y as its middle.
func (c *canvas) bar(b bar, x, y, scale float64) {
	const half = barHeight / 2
	median, worst := x+scale*b.median.value, x+scale*b.worst.value
	if b.median.open { // an arrow, as the truth lies beyond it
		c.path("stuck", "M%.1f %.1fH%.1fl%.1f %.1fl%.1f %.1fH%.1fz", x, y-half, median-half, half, half, -half, half, x)
	} else {
		c.path(b.class, "M%.1f %.1fH%.1fv%.1fH%.1fz", x, y-half, median, barHeight, x)
		c.path("worst", "M%.1f %.1fH%.1fm0 -4v8", median, y, worst)
	}
	c.text(b.class, worst+labelMargin, y, b.label)
}

func drawChart(gaps []faultGaps) []byte {
	const title = "The longest that a client went without a successful GET"
	first := gaps[0].Contenders
	panelHeight := rowHeight * float64(len(first)+2)
	panelsDown := (len(gaps) + panelsAcross - 1) / panelsAcross
	width, height := namesWidth+panelsAcross*panelWidth, headerHeight+float64(panelsDown)*panelHeight-rowHeight

	var c canvas
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]v" height="%[2]v" viewBox="0 0 %[1]v %[2]v" role="img">`, width, height)
	fmt.Fprintf(&c, "\n<title>%s</title>\n<style>\n%s\n</style>\n", title, chartStyle)
	c.text("title", 0, 12, title)
	c.text("legend", 0, 33, fmt.Sprintf("Shorter is better. Bars and figures are medians of %d runs, all to one scale. A whisker ends at the worst run.", len(first[0].Runs)))

	scale := scaleOf(gaps)
	for i, f := range gaps {
		x := namesWidth + float64(i%panelsAcross)*panelWidth
		y := headerHeight + float64(i/panelsAcross)*panelHeight + rowHeight/2
		c.text("fault", x, y, f.Fault)
		for _, contender := range f.Contenders {
			y += rowHeight
			b := barOf(f, contender)
			if i%panelsAcross == 0 {
				c.text(b.class+" name", x-2*labelMargin, y, contender.Name)
			}
			c.bar(b, x, y, scale)
		}
	}
	c.WriteString("</svg>\n")
	return c.Bytes()
}
