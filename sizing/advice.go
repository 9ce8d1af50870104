package sizing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/callsite"
	"github.com/cistern/cistern/internal/human"
)

// A Diagnosis is a pool's condition in a word or two.
type Diagnosis string

// The diagnoses, in the order in which [Advise] considers them.
const (
	FailingBackend Diagnosis = "failing backend"
	Leak           Diagnosis = "leak"
	Churn          Diagnosis = "churn"
	SlowHolders    Diagnosis = "slow holders"
	TooLittleData  Diagnosis = "too little data"
	Undersized     Diagnosis = "undersized"
	Oversized      Diagnosis = "oversized"
	Healthy        Diagnosis = "healthy"
)

// Advice is what a period in a pool's life shows.
type Advice struct {
	Diagnosis Diagnosis
	Evidence  string // what was seen, in plain words
	NextStep  string

	Rate      float64       // acquires a second, failed ones too
	Hold      time.Duration // the mean
	Load      float64       // Rate × Hold, in Erlangs
	WaitShare float64       // of the callers, those who found the pool exhausted

	// Size is the recommended MaxSize, at which 1% of callers would wait; half as
	// much again as the present one if bursts turn callers away. Where the trouble
	// is not the size, or the data are too few, it is the present MaxSize.
	Size int
}

// String returns the diagnosis, its evidence and the next step.
func (a Advice) String() string { return fmt.Sprintf("%s: %s %s", a.Diagnosis, a.Evidence, a.NextStep) }

const (
	targetWaitShare = 0.01
	enoughLoans     = 100
)

// Advise diagnoses a pool from two of its snapshots, taken elapsed apart, and the
// loans that were open at the second. A minute of typical traffic is a good period.
func Advise(before, after cistern.Stats, elapsed time.Duration, loans []cistern.Loan) Advice {
	p := newPeriod(&before, &after, elapsed, loans)
	a := Advice{Size: after.MaxSize}
	if elapsed < 0 || p.arrivals < 0 || p.ended < 0 || (before.Name != "" && before.Name != after.Name) {
		a.conclude(TooLittleData, "These are not an earlier and a later snapshot of one pool.", "Pass the earlier one first.")
		return a
	}
	if elapsed > 0 {
		a.Rate, a.Hold = float64(p.arrivals)/elapsed.Seconds(), p.meanHold()
		a.Load, a.WaitShare = a.Rate*a.Hold.Seconds(), float64(after.Exhausted-before.Exhausted)/float64(max(1, p.arrivals))
	}
	for _, diagnose := range []func(*period){a.backend, a.leak, a.churn, a.slowHolders, a.data, a.size} {
		if diagnose(p); a.Diagnosis != "" {
			break
		}
	}
	return a
}

func (a *Advice) conclude(d Diagnosis, evidence, nextStep string) {
	a.Diagnosis, a.Evidence, a.NextStep = d, evidence, nextStep
}

func (a *Advice) backend(p *period) {
	created, failed := p.after.Created-p.before.Created, p.after.CreateFailures-p.before.CreateFailures
	var evidence string
	switch {
	case p.after.Stuck > 0:
		evidence = fmt.Sprintf("Factory calls are stuck past their time limit (%d now), each keeping a place in the pool.", p.after.Stuck)
	case failed > 1 && 4*failed > created:
		evidence = fmt.Sprintf("%d of %d creates failed.", failed, failed+created)
	case p.after.Creating > 0 && created == 0 && p.after.InUse == 0 && p.turnedAway()+p.after.Canceled > p.before.Canceled:
		evidence = fmt.Sprintf("Creates are hanging (%d now), and callers are giving up on them.", p.after.Creating)
	default:
		return
	}
	if line, _, _ := strings.Cut(p.after.LastError, "\n"); line != "" {
		evidence += fmt.Sprintf(" The last error was %q.", line)
	}
	a.conclude(FailingBackend, evidence, "Check the backend, the way to it and the credentials. A larger pool will not help.")
}

// leak looks for loans that have outlasted, by far, those that came back.
func (a *Advice) leak(p *period) {
	ever := &p.after.HoldTime
	limit := max(10*time.Second, min(scaled(ever.Quantile(1), 2), scaled(ever.Quantile(0.999), 10)))
	if ever.Count() < enoughLoans {
		limit = max(limit, time.Minute)
	}
	if overdue := p.openOver(limit); overdue != nil {
		a.conclude(Leak,
			fmt.Sprintf("%d of %d resources have not come back, the oldest for %v; a typical loan lasts %v.",
				len(overdue), p.after.MaxSize, human.Duration(overdue[0].Held), human.Duration(p.holdQuantile(0.5))),
			"Fix the missing release, or the call that never returns, at "+busiestLine(overdue)+". A larger pool would only run dry later.")
	} else if reclaimed := p.after.Reclaimed - p.before.Reclaimed; reclaimed > 0 {
		a.conclude(Leak, fmt.Sprintf("ReclaimAfter had to take back %d of the loans.", reclaimed),
			"Fix the missing release at the line that the log names. A larger pool would only run dry later.")
	}
}

func busiestLine(loans []cistern.Loan) string {
	return slices.MaxFunc(callsite.Group(loans), func(a, b callsite.Site) int { return cmp.Compare(a.Loans, b.Loans) }).Line()
}

// churnRemedies has the reasons for destroying that can recur by themselves.
var churnRemedies = map[cistern.DestroyReason]string{
	cistern.ReasonIdle:        "Raise IdleTimeout or set MinIdle.",
	cistern.ReasonLifetime:    "Raise MaxLifetime.",
	cistern.ReasonMaxUses:     "Raise MaxUses.",
	cistern.ReasonUnhealthy:   "Find what breaks idle resources, such as a timeout in the server or a NAT, and keep KeepAlive below it.",
	cistern.ReasonResetFailed: "Find why Reset fails.",
	cistern.ReasonUnusable:    "Set Reusable so that harmless errors keep the resource, and find what leaves it dirty.",
	cistern.ReasonDiscarded:   "Find why holders discard or panic.",
	cistern.ReasonLate:        "Raise CreateTimeout.",
	cistern.ReasonInvalidated: "Call Invalidate less often.",
}

// churn is a pool that was replaced twice over, at a pace of once a minute or more.
func (a *Advice) churn(p *period) {
	var destroyed, most int64
	var main cistern.DestroyReason
	for reason, n := range p.after.DestroyedBy.All() {
		if n -= p.before.DestroyedBy[reason]; churnRemedies[reason] != "" {
			if destroyed += n; n > most {
				main, most = reason, n
			}
		}
	}
	if size := float64(max(p.before.Total, p.after.Total, 5)); float64(destroyed) > size*max(2, p.elapsed.Minutes()) {
		a.conclude(Churn, fmt.Sprintf("%d resources were destroyed in %v, %d of them as %q.", destroyed, human.Duration(p.elapsed), most, main), churnRemedies[main])
	}
}

// slowHolders looks for loans of over 20 times the median that take up a quarter of
// all the time lent. Ordinary spread does not reach that: with exponential hold
// times, p99 is under 7 times the median.
func (a *Advice) slowHolders(p *period) {
	median := p.holdQuantile(0.5)
	limit := max(scaled(median, 20), time.Millisecond)
	_, total := p.heldOver(-1)
	count, slow := p.heldOver(limit)
	open := p.openOver(limit)
	for _, loan := range open {
		inPeriod := min(loan.Held, p.elapsed).Seconds()
		count, slow, total = count+1, slow+inPeriod, total+inPeriod
	}
	weighty := slow >= total/4 && slow > p.elapsed.Seconds()/10
	stalledNow := p.after.Waiting > 0 && 2*len(open) > p.after.MaxSize // however long and calm the period
	if p.after.HoldTime.Count() < enoughLoans || (!weighty && !stalledNow) {
		return
	}
	where, now := "", ""
	if open != nil {
		now = fmt.Sprintf(" %d of them are open now, the oldest for %v.", len(open), human.Duration(open[0].Held))
		where = ", starting at " + busiestLine(open)
	}
	a.conclude(SlowHolders,
		fmt.Sprintf("%.0f loans of over %v took %s of the time lent. The median hold is %v, and p99 is %v.",
			count, human.Duration(limit), human.Percent(slow/total), human.Duration(median), human.Duration(p.holdQuantile(0.99)))+now,
		"Shorten those holds"+where+": borrow later, release sooner, or give that work a pool of its own. Do not grow this one.")
}

func (a *Advice) data(p *period) {
	if p.elapsed > 0 && p.ended >= enoughLoans {
		return
	}
	evidence := fmt.Sprintf("%d loans ended in %v, and it takes %d to judge the size.", p.ended, human.Duration(p.elapsed), enoughLoans)
	if n := p.turnedAway(); n > 0 {
		evidence += fmt.Sprintf(" Meanwhile %d callers were turned away, with %d of %d resources lent now.", n, p.after.InUse, p.after.MaxSize)
	}
	a.conclude(TooLittleData, evidence, "Measure for longer, or under more traffic.")
}

func (a *Advice) size(p *period) {
	present := p.after.MaxSize
	a.Size, _ = Size(min(a.Load, MaxLoad), targetWaitShare) // both are in range
	evidence := fmt.Sprintf("%s acquires a second, held for %v on average, keep %s of %d resources busy; %s of callers found them all taken.",
		human.Number(a.Rate), human.Duration(a.Hold), human.Number(a.Load), present, human.Percent(a.WaitShare))
	const grow = "Raise MaxSize to %d if the backend can take it, or shorten the holds; then measure again."
	waits := a.WaitShare > 2*targetWaitShare
	switch {
	case waits && a.Size > present:
		a.conclude(Undersized, evidence, fmt.Sprintf(grow, a.Size))
	case float64(p.turnedAway()) > targetWaitShare*float64(p.arrivals) && a.WaitShare > targetWaitShare:
		a.Size = present + (present+1)/2
		a.conclude(Undersized, evidence+fmt.Sprintf(" That load fits, but it comes in bursts: %d callers were turned away.", p.turnedAway()), fmt.Sprintf(grow, a.Size))
	case waits:
		a.Size = present
		a.conclude(Healthy, evidence, "Keep the size, unless the waits matter: they come from bursts, and hardly anybody is turned away.")
	case present >= 2*a.Size+5:
		a.conclude(Oversized, evidence, fmt.Sprintf("If this is the peak, lower MaxSize to about %d, so that a stall cannot flood the backend.", a.Size))
	default:
		a.conclude(Healthy, evidence, "Nothing to do.")
	}
}
