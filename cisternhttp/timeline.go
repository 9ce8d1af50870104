package cisternhttp

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/cistern/cistern/internal/human"
)

// A timeline is a small chart of the history. Its paths are SVG, in a box that is a
// unit wide for each point and timelineHeight high, with the present at the right.
type timeline struct {
	Title, Class string
	Area, Line   string // the main figure, and the one to compare it with
	Legend       string // what the line is
	Peak         string // of the main figure
}

const timelineHeight = 40

// Box is the chart's viewBox.
func (timeline) Box() string { return fmt.Sprint("0 0 ", historyLength, " ", timelineHeight) }

// A series is one figure of each point.
type series func(*point) float64

// Timelines are the charts of the last quarter of an hour.
func (r *report) Timelines() []timeline {
	perSecond := func(v float64) string { return human.Number(v/interval.Seconds()) + "/s" }
	seconds := func(v float64) string { return human.Duration(time.Duration(v * float64(time.Second))).String() }
	return []timeline{
		r.history.timeline(timeline{Title: "In use", Class: "lent", Legend: "limit"}, human.Number,
			func(p *point) float64 { return float64(p.InUse) }, func(p *point) float64 { return float64(p.Limit) }),
		r.history.timeline(timeline{Title: "Waiting", Class: "creating"}, human.Number,
			func(p *point) float64 { return float64(p.Waiting) }, nil),
		r.history.timeline(timeline{Title: "Failed callers", Class: "destroying", Legend: "failed creates"}, perSecond,
			func(p *point) float64 { return float64(p.Unserved) }, func(p *point) float64 { return float64(p.CreateFailures) }),
		r.history.timeline(timeline{Title: "Mean hold", Class: "checking"}, seconds,
			func(p *point) float64 { return p.Hold }, nil),
	}
}

// TroubleArea is the path that shades the times of trouble in each timeline.
func (r *report) TroubleArea() string {
	return r.history.area(1, func(p *point) float64 {
		if p.Trouble {
			return 1
		}
		return 0
	})
}

// Unwatched is the width of the time before the pool was added.
func (r *report) Unwatched() int { return historyLength - len(r.history) }

func (h history) timeline(t timeline, format func(float64) string, area, line series) timeline {
	top := h.most(area)
	if t.Peak = "none"; top > 0 {
		t.Peak = "up to " + format(top)
	}
	if line != nil && h.most(line) > 0 {
		top = max(top, h.most(line))
		t.Line = h.steps(top, line)
	}
	t.Area = h.area(top, area)
	return t
}

func (h history) most(s series) (most float64) {
	for i := range h {
		most = max(most, s(&h[i]))
	}
	return most
}

// steps draws a series from left to right, and spends no text where it is level.
func (h history) steps(top float64, s series) string {
	var path strings.Builder
	last := -1
	for i := range h {
		x := historyLength - len(h) + i
		y := timelineHeight - int(math.Ceil(timelineHeight*max(0, s(&h[i]))/top)) // anything above 0 shows
		switch {
		case i == 0:
			fmt.Fprintf(&path, "M%d %d", x, y)
		case y != last:
			fmt.Fprintf(&path, "H%dV%d", x, y)
		}
		last = y
	}
	return fmt.Sprintf("%sH%d", &path, historyLength)
}

func (h history) area(top float64, s series) string {
	if h.most(s) == 0 {
		return ""
	}
	return fmt.Sprintf("%sV%dH%dZ", h.steps(top, s), timelineHeight, historyLength-len(h))
}
