package stress

import (
	"fmt"
	"math"
	"time"
)

// A recovery is the part of a day on which the pool is compared with a calm one.
type recovery struct {
	from       time.Duration
	settledAt  time.Duration
	placeTaken bool // by the oldest create of the bad weather, which is never cut short
}

// grace is how long the pool has after the weather clears: a few seconds plus one
// create, and one more for each further round that the slow start needs for the load.
func (w *draw) grace() time.Duration {
	rounds := 1 + max(0, math.Ceil(math.Log(min(w.load(), float64(w.config.MaxSize))/10)/math.Log(5)))
	return 4*time.Second + scaled(w.create, rounds)
}

// over is asked as each caller arrives. It finds when the comparison begins, and
// reports whether that has gone on for long enough.
func (r *recovery) over(d *day) bool {
	lingering := false
	for try := range d.attempts {
		lingering = lingering || try.troubled
	}
	settled := d.clearAt + d.grace()
	if d.now < settled || lingering && d.config.MaxSize == 1 {
		return false
	}
	if r.settledAt != settled {
		// No pool can serve a backlog faster than its spare places allow.
		r.settledAt, r.from, r.placeTaken = settled, d.now, lingering
		if spare := float64(max(1, d.config.MaxSize-1)) - d.load(); spare > 0 {
			r.from += scaled(d.busy(), 2*float64(d.waiting)/spare)
		}
	}
	return d.now > r.from+max(4*time.Second, 100*d.interval, 10*d.create)
}

func (r *recovery) judge(bad, calm *day) {
	if bad.load() > 0.8*float64(max(1, bad.config.MaxSize-1)) {
		r.judgeWorkDone(bad, calm)
	} else {
		r.judgeCallers(bad, calm)
	}
}

// judgeWorkDone is for an overloaded pool, whose backlog never clears.
func (r *recovery) judgeWorkDone(bad, calm *day) {
	to := bad.outcomes[len(bad.outcomes)-1].arrived
	workDone := func(d *day) (loans int) {
		for _, o := range d.outcomes {
			if o.succeeded && r.from <= o.ended && o.ended <= to {
				loans++
			}
		}
		return loans
	}
	if got, want := workDone(bad), workDone(calm); got < want*8/10-3 {
		bad.record(fullRecovery, fmt.Sprintf("it cleared at %v; from %v on, %d callers succeed against %d on a calm day",
			brief(bad.clearAt), brief(r.from), got, want))
	}
}

// judgeCallers compares each caller with the same one on the calm day. Chance makes
// some fare worse and some better, so it is the balance that counts.
func (r *recovery) judgeCallers(bad, calm *day) {
	margin := ms + bad.check + bad.busy()/2
	if bad.config.MaxUses > 0 { // on each day, it is other callers who wait for a replacement
		margin += bad.create
	}
	var callers, failed, failedAnyway, slower int
	for i, o := range bad.outcomes {
		if o.arrived < r.from {
			continue
		}
		callers++
		twin := calm.outcomes[i]
		if !o.succeeded {
			failed++
		}
		if !twin.succeeded {
			failedAnyway++
		}
		switch {
		case !o.succeeded || !twin.succeeded:
		case o.waited > twin.waited+margin:
			slower++
		case twin.waited > o.waited+margin:
			slower--
		}
	}
	// One create more or less in this time can touch all who arrive during it.
	chance := 3 + int(bad.create/bad.interval)
	if failed-failedAnyway > chance+callers/30+failedAnyway/10 || slower > chance+callers/6 {
		bad.record(fullRecovery, fmt.Sprintf("it cleared at %v; of the %d callers from %v on, %d fail against %d on a calm day, and %d more are slower than faster",
			brief(bad.clearAt), callers, brief(r.from), failed, failedAnyway, slower))
	}
	// The comparison says nothing if a cold start is enough to bring the pool down.
	if patient := bad.config.Strategy == nil && bad.deadline > 2*bad.create; patient && failedAnyway > callers/2 {
		calm.record(fullRecovery, fmt.Sprintf("of the %d callers from %v on, %d fail", callers, brief(r.from), failedAnyway))
	}
}
