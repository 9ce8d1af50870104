package stress

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
)

// A journal is what a day leaves to read when a promise was broken.
type journal struct {
	seconds []tally
	broken  []brokenPromise
}

// A tally is what happened in a stretch of time, and how the pool stood at its end.
type tally struct {
	callers, succeeded, failed     int
	longestWait                    time.Duration
	creates, failedCreates         int
	checks, failedChecks, destroys int
	links, waiting                 int
}

type brokenPromise struct {
	promise, first string
	times          int
}

func (j *journal) row(at time.Duration) *tally {
	second := int(at / time.Second)
	for len(j.seconds) <= second {
		var next tally
		if n := len(j.seconds); n > 0 {
			next.links, next.waiting = j.seconds[n-1].links, j.seconds[n-1].waiting
		}
		j.seconds = append(j.seconds, next)
	}
	return &j.seconds[second]
}

func (j *journal) record(promise, account string) {
	for i := range j.broken {
		if j.broken[i].promise == promise {
			j.broken[i].times++
			return
		}
	}
	j.broken = append(j.broken, brokenPromise{promise, account, 1})
}

func (t *tally) add(next tally) {
	t.callers += next.callers
	t.succeeded += next.succeeded
	t.failed += next.failed
	t.longestWait = max(t.longestWait, next.longestWait)
	t.creates += next.creates
	t.failedCreates += next.failedCreates
	t.checks += next.checks
	t.failedChecks += next.failedChecks
	t.destroys += next.destroys
	t.links, t.waiting = next.links, next.waiting
}

// account lists the broken promises, and then the day in about 40 rows at most.
func (j *journal) account() string {
	var b strings.Builder
	for _, p := range j.broken {
		fmt.Fprintf(&b, "broken:  %s (%d×)\n         %s\n", p.promise, p.times, p.first)
	}
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "second\tcallers\tsucceeded\tfailed\tlongest wait\tcreates\tfailed\tchecks\tfailed\tdestroys\tresources\twaiting\t")
	step := 1 + len(j.seconds)/40
	for from := 0; from < len(j.seconds); from += step {
		var t tally
		for _, second := range j.seconds[from:min(from+step, len(j.seconds))] {
			t.add(second)
		}
		fmt.Fprintf(table, "%d\t%d\t%d\t%d\t%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t\n", from, t.callers, t.succeeded, t.failed,
			brief(t.longestWait), t.creates, t.failedCreates, t.checks, t.failedChecks, t.destroys, t.links, t.waiting)
	}
	_ = table.Flush() // a strings.Builder does not fail
	return b.String()
}
