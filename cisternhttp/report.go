package cisternhttp

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/callsite"
)

// A report is one pool's part of the page. The template calls its methods.
type report struct {
	verdict
	ID      int
	Label   string
	Episode episode
	Sites   []callsite.Site

	history history
}

// Stats is the present snapshot.
func (v *verdict) Stats() *cistern.Stats { return &v.now.Stats }

// Trend is which way the present trouble is going.
func (r *report) Trend() trend { return r.history.trend(r.Episode.Since) }

// Blamed is the index of the site that the advice names, or -1. Its stack opens unasked.
func (r *report) Blamed() int { return callsite.NamedIn(r.Advice.NextStep, r.OldestSites()) }

// A bar is a count drawn to scale; Start and Width are percentages.
type bar struct {
	Label        string
	Count        int64
	Start, Width float64
}

// Fullness divides the pool's size among the states.
func (r *report) Fullness() []bar {
	s := r.now
	var bars []bar
	var start float64
	for i, n := range []int{s.InUse, s.Idle, s.Creating, s.Checking, s.Destroying} {
		width := 100 * float64(n) / float64(max(1, s.MaxSize, s.Total))
		bars = append(bars, bar{[]string{"lent", "idle", "creating", "checking", "destroying"}[i], int64(n), start, width})
		start += width
	}
	return bars
}

// A chart is a histogram of the period, in three buckets to each power of ten.
type chart struct {
	Title    string
	P50, P99 time.Duration
	Bars     []bar
}

func (r *report) Charts() []chart {
	return []chart{
		newChart("Wait", r.now.WaitTime.Sub(r.before.WaitTime)),
		newChart("Hold", r.now.HoldTime.Sub(r.before.HoldTime)),
	}
}

var chartBounds = func() []time.Duration {
	bounds := []time.Duration{0}
	for decade := 10 * time.Microsecond; decade <= 10*time.Second; decade *= 10 {
		bounds = append(bounds, decade, decade*5/2, decade*5)
	}
	return append(bounds, cistern.Never)
}()

func newChart(title string, h cistern.Histogram) chart {
	c := chart{Title: title, P50: h.Quantile(0.5), P99: h.Quantile(0.99)}
	all, zeros := h.Count(), h.CountAtMost(0)
	var shown, most int64
	for i, bound := range chartBounds {
		b := bar{Label: "≤ " + bound.String(), Count: h.CountAtMost(bound) - shown}
		switch bound {
		case 0:
			b.Label = "none"
		case cistern.Never:
			b.Label = "> " + chartBounds[i-1].String()
		}
		// The quickest 2% tell nothing, and are folded into the row after them. From
		// there on even empty rows are kept, as a gap tells of two kinds of loan.
		if (bound == 0 && zeros > 0) || (shown < all && shown+b.Count-zeros > (all-zeros)/50) {
			c.Bars = append(c.Bars, b)
			shown, most = shown+b.Count, max(most, b.Count)
		}
	}
	for i, b := range c.Bars {
		if b.Count > 0 {
			c.Bars[i].Width = max(1, 100*float64(b.Count)/float64(most)) // a thin tail stays visible
		}
	}
	return c
}

// A tally is a counter over the period and over the pool's life.
type tally struct {
	Label       string
	Recent, All int64
}

func (r *report) Outcomes() []tally {
	count := func(label string, now, before int64) tally { return tally{label, now - before, now} }
	s, b := r.now, r.before
	tallies := []tally{
		count("served", s.Acquired, b.Acquired),
		count("timed out", s.Timeouts, b.Timeouts),
		count("refused", s.Rejected, b.Rejected),
		count("context ended", s.Canceled, b.Canceled),
		count("got an error", s.Failed, b.Failed),
		count("created", s.Created, b.Created),
		count("creates failed", s.CreateFailures, b.CreateFailures),
	}
	if s.QuotaSize > 0 {
		tallies = append(tallies, count("held up by quota", s.QuotaWaits, b.QuotaWaits))
	}
	return tallies
}

func (r *report) Destroyed() (tallies []tally) {
	for reason, n := range r.now.DestroyedBy.All() {
		if n > 0 {
			tallies = append(tallies, tally{strings.ReplaceAll(reason.String(), "_", " "), n - r.before.DestroyedBy[reason], n})
		}
	}
	slices.SortStableFunc(tallies, func(a, b tally) int { return cmp.Compare(b.Recent, a.Recent) })
	return tallies
}

// OldestSites is as many as a person will read; the JSON has them all.
func (r *report) OldestSites() []callsite.Site { return r.Sites[:min(len(r.Sites), 20)] }
