package sizing

import (
	"time"

	"github.com/cistern/cistern"
)

// A period is what a pool did between two snapshots.
type period struct {
	before, after *cistern.Stats
	elapsed       time.Duration
	loans         []cistern.Loan

	arrivals, ended int64
	holds           []holdGroup // of the loans that ended, in rising order
}

// longHold is where the pool's record of hold times stops being a fair sample.
const longHold = time.Millisecond

// A holdGroup is a number of loans of about the same length.
type holdGroup struct{ seconds, loans float64 }

func newPeriod(before, after *cistern.Stats, elapsed time.Duration, loans []cistern.Loan) *period {
	p := &period{before: before, after: after, elapsed: elapsed, loans: loans}
	p.arrivals = after.WaitTime.Count() - before.WaitTime.Count() + int64(after.Waiting-before.Waiting)
	p.ended = after.Acquired - before.Acquired - int64(after.InUse-before.InUse)

	// Loans go unrecorded only on a resource that is lent over 10,000 times a second,
	// so they were short. Scaling up the whole sample would multiply the slow ones.
	recorded := after.HoldTime.Sub(before.HoldTime)
	short, missing := recorded.CountAtMost(longHold), max(0, p.ended-recorded.Count())
	var sumOfBounds float64
	for bound, n := range recorded.Buckets() {
		sumOfBounds += bound.Seconds() * float64(n)
	}
	for bound, n := range recorded.Buckets() {
		group := holdGroup{loans: float64(n)}
		if bound > 0 {
			group.seconds = bound.Seconds() * recorded.Seconds() / sumOfBounds // keeps the exact sum
		}
		if bound <= longHold {
			group.loans *= 1 + float64(missing)/float64(short)
		}
		p.holds = append(p.holds, group)
	}
	return p
}

// heldOver returns how many ended loans were longer than d, and their total length.
func (p *period) heldOver(d time.Duration) (loans, seconds float64) {
	for _, group := range p.holds {
		if group.seconds > d.Seconds() {
			loans, seconds = loans+group.loans, seconds+group.loans*group.seconds
		}
	}
	return loans, seconds
}

func (p *period) meanHold() time.Duration {
	loans, seconds := p.heldOver(-1)
	return scaled(time.Second, seconds/max(1, loans))
}

// holdQuantile falls back on the pool's whole life if no loan ended in the period.
func (p *period) holdQuantile(q float64) time.Duration {
	left, _ := p.heldOver(-1)
	left *= q
	for _, group := range p.holds {
		if left -= group.loans; left <= 0 {
			return scaled(time.Second, group.seconds)
		}
	}
	return p.after.HoldTime.Quantile(q)
}

// openOver returns the open loans that are older than d.
func (p *period) openOver(d time.Duration) (loans []cistern.Loan) {
	for _, loan := range p.loans {
		if loan.Held > d {
			loans = append(loans, loan)
		}
	}
	return loans
}

// turnedAway counts the callers who timed out or were refused.
func (p *period) turnedAway() int64 {
	return p.after.Timeouts - p.before.Timeouts + p.after.Rejected - p.before.Rejected
}
