package sizing

import (
	"cmp"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/outcome"
)

// A period is what a pool did between two snapshots.
type period struct {
	before, after *cistern.Stats
	elapsed       time.Duration
	loans         []cistern.Loan

	limit int               // the loans allowed at once, at the end
	holds cistern.Histogram // of the loans that ended
	waits cistern.Histogram

	arrivals   int64 // callers who came
	ended      int64 // loans that ended
	exhausted  int64 // callers who found the pool at its limit
	quotaWaits int64 // callers whom the quota held up
	turnedAway int64 // callers who timed out, were refused or gave up waiting
}

func newPeriod(before, after *cistern.Stats, elapsed time.Duration, loans []cistern.Loan) *period {
	p := &period{
		before: before, after: after, elapsed: elapsed, loans: loans,
		limit:      cmp.Or(after.Limit, after.MaxSize),
		holds:      after.HoldTime.Sub(before.HoldTime),
		waits:      after.WaitTime.Sub(before.WaitTime),
		arrivals:   callers(after) - callers(before),
		ended:      outcome.Ended(after) - outcome.Ended(before),
		exhausted:  after.Exhausted - before.Exhausted,
		quotaWaits: after.QuotaWaits - before.QuotaWaits,
	}
	// A context that had ended before the call is not the pool's doing. Such acquires
	// took no time, as did the refused ones and those that found a resource ready.
	rejected, canceled := after.Rejected-before.Rejected, after.Canceled-before.Canceled
	ready := after.Acquired - after.Waited - (before.Acquired - before.Waited)
	endedEarly := min(canceled, max(0, p.waits.CountAtMost(0)-ready-rejected))
	p.turnedAway = after.Timeouts - before.Timeouts + rejected + canceled - endedEarly
	return p
}

func callers(s *cistern.Stats) int64 {
	return s.Acquired + outcome.Unserved(s) + int64(s.Waiting)
}

// seen counts the callers who came or were already waiting.
func (p *period) seen() int64 { return p.arrivals + int64(p.before.Waiting) }

// share returns n as a share of the callers.
func (p *period) share(n int64) float64 { return min(1, float64(n)/float64(max(1, p.seen()))) }

// many reports whether n callers are more than chance would explain.
func (p *period) many(n int64) bool { return n > 1 && p.share(n) > targetWaitShare }

// typical returns the period's holds, or those of the pool's life if it has none.
func (p *period) typical() *cistern.Histogram {
	if p.holds.Count() > 0 {
		return &p.holds
	}
	return &p.after.HoldTime
}

// meanHold falls back on the age of the open loans if none has ever ended.
func (p *period) meanHold() time.Duration {
	if h := p.typical(); h.Count() > 0 {
		return scaled(time.Second, h.Seconds()/float64(h.Count()))
	}
	return p.middleAge()
}

// middleAge is the median age of the open loans.
func (p *period) middleAge() time.Duration {
	if len(p.loans) == 0 {
		return 0
	}
	return p.loans[len(p.loans)/2].Held
}

// heldOver returns how many ended loans were longer than d, and their total length.
func (p *period) heldOver(d time.Duration) (loans int64, seconds float64) {
	var all, over float64
	for bound, n := range p.holds.Buckets() {
		length := bound.Seconds() * float64(n)
		if all += length; bound > d {
			loans, over = loans+n, over+length
		}
	}
	if loans == 0 {
		return 0, 0
	}
	return loans, p.holds.Seconds() * over / all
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

// full reports whether callers have met the pool's limit.
func (p *period) full() bool { return p.exhausted > 0 || p.after.InUse >= p.limit }

// losing reports whether the share of callers who were turned away is above the share
// that may wait in a pool of the right size.
func (p *period) losing() bool { return p.share(p.turnedAway) > targetWaitShare }

// backedUp reports whether the queue would take a second or more to serve.
func (p *period) backedUp() bool {
	hold := max(p.meanHold(), p.middleAge())
	return p.after.Waiting > 1 && scaled(hold, float64(p.after.Waiting)/float64(max(1, p.after.InUse))) >= time.Second
}

// jammed reports trouble at the limit that is plain however few loans have ended.
func (p *period) jammed() bool { return p.full() && (p.losing() || p.backedUp()) }

// quotaBinds reports whether it is the quota, more than the pool's own limit, that
// callers wait for.
func (p *period) quotaBinds() bool {
	return p.starved() || (p.share(p.quotaWaits) > 2*targetWaitShare && 2*p.quotaWaits >= p.exhausted)
}

// starved reports a lasting queue at a pool that has room but may not create. Stats
// counts a wait for the quota only when it ends, and these waits may never end.
func (p *period) starved() bool {
	s := p.after
	hasRoom := s.Total == s.InUse && s.InUse < p.limit && s.CreateFailures == p.before.CreateFailures
	lasting := s.Waiting > 1 || (s.Waiting > 0 && p.before.Waiting > 0 && p.elapsed >= time.Second)
	return s.QuotaSize > 0 && hasRoom && (p.backedUp() || (s.InUse == 0 && p.ended == 0 && lasting))
}
