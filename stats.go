package cistern

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern/internal/histogram"
	"github.com/cistern/cistern/internal/human"
	"github.com/cistern/cistern/internal/loglimit"
	"github.com/cistern/cistern/internal/stock"
	"github.com/cistern/cistern/internal/trace"
)

// Stats is a snapshot of a pool, taken at one instant, so that it adds up:
//
//	Total            = Idle + InUse + Creating + Checking + Destroying
//	Total - Creating = Created - Destroyed - Detached
//	WaitTime.Count() = Acquired + Timeouts + Rejected + Canceled + Failed
//
// Counters and histograms run from the pool's creation.
type Stats struct {
	Name    string
	MaxSize int
	MinIdle int // as far as MaxSize allows
	Limit   int // the loans allowed at once now: MaxSize, or less under AutoSize

	AutoSize bool // as in Config
	Closed   bool // Close or Shutdown has been called

	Total      int // resources in any state; above MaxSize only after a Resize down
	Idle       int
	InUse      int
	Creating   int
	Checking   int // being validated or reset
	Destroying int
	Stuck      int // of the last three, those that ignore their time limit
	Waiting    int // callers in the queue

	Acquired int64 // successful acquires
	Waited   int64 // those of them that found no resource ready
	Timeouts int64 // acquires whose strategy's wait ran out
	Rejected int64 // acquires that the strategy refused
	Canceled int64 // acquires whose context ended
	Failed   int64 // acquires that got the factory's error or ErrClosed

	Deadlines int64 // those of Canceled whose context reached its deadline

	// Exhausted counts the acquires, however they ended, that found all of Limit
	// taken up. Unlike Waited, it leaves out waits for a create or a check.
	Exhausted int64

	QuotaSize    int    // of Config.Quota; 0 without one
	QuotaWaits   int64  // acquires that had to wait for a place of the quota
	QuotaHolders string // the pools that hold the most of it, once callers have had to wait

	Created        int64
	CreateFailures int64
	Destroyed      int64
	DestroyedBy    DestroyCounts // Destroyed, split by reason
	Detached       int64
	Leaked         int64 // loans that outlasted LeakThreshold or ReclaimAfter
	Reclaimed      int64 // loans that outlasted ReclaimAfter

	LastError   string    // the latest failure of a factory function, if any
	LastErrorAt time.Time // when that was

	WaitTime   Histogram // of every acquire, failed ones too, but for misses of TryAcquire
	HoldTime   Histogram // of ended loans; above about 5,000 a second, it may be an unbiased estimate from a sample
	CreateTime Histogram // of successful creates
}

// counters are the running totals behind Stats. They need the pool's lock.
type counters struct {
	waited                  int64 // successful acquires that had to wait
	exhausted, quotaWaits   int64
	failed                  [failureKinds]int64
	waitTime, createTime    histogram.Tally
	created, createFailures int64
	destroyed               DestroyCounts
	detached                int64
	leaked, reclaimed       int64

	lastErr, checkErr     error // of any factory function, and of Validate or Reset
	lastErrAt, checkErrAt instant
	logged                loglimit.Limiter

	// These are written without the lock.
	prepared   atomic.Int64 // with Factory.Prepare, the successful acquires that did not wait
	endedEarly atomic.Int64 // acquires whose context had ended before the call
	deadlines  atomic.Int64
}

func (c *counters) servedAfter(wait time.Duration) {
	c.waited++
	c.waitTime.Record(wait)
}

func (c *counters) failedAfter(wait time.Duration, why failure) {
	c.failed[why]++
	c.waitTime.Record(wait)
}

func (c *counters) checkFailed(err error, now instant) { c.checkErr, c.checkErrAt = err, now }

// Stats returns a snapshot of the pool, and changes nothing in it. Its cost grows
// with the resources that were used in the last half minute, and not with the others.
func (p *Pool[T]) Stats() (s Stats) {
	c := &p.counters
	s.Deadlines = c.deadlines.Load() // first, as it is counted after Canceled
	now := p.lock()
	s.Name, s.MaxSize, s.MinIdle, s.Limit = p.config.Name, p.capacity.maxSize(), p.minIdle(now), p.capacity.loanLimit()
	s.AutoSize, s.Closed = p.config.AutoSize, p.phase != serving
	s.InUse, s.Acquired = p.stock.Count()
	if p.factory.Prepare != nil { // a loan counts only once it is prepared
		s.Acquired = c.prepared.Load() + c.waited
	}
	s.Total, s.Idle, s.Waiting = p.capacity.places(), p.stock.Len()-s.InUse, p.queue.Len()
	s.Creating, s.Checking, s.Destroying, s.Stuck = p.jobs.counts()
	s.Waited, s.Exhausted, s.QuotaWaits = c.waited, c.exhausted, c.quotaWaits
	endedEarly := c.endedEarly.Load()
	s.Timeouts, s.Rejected, s.Canceled = c.failed[timedOut], c.failed[refused], c.failed[contextEnded]+endedEarly
	s.Failed = c.failed[createFailed] + c.failed[prepareFailed] + c.failed[poolClosed]
	s.Created, s.CreateFailures, s.DestroyedBy, s.Detached = c.created, c.createFailures, c.destroyed, c.detached
	s.Leaked, s.Reclaimed = c.leaked, c.reclaimed
	c.waitTime.CopyTo(&s.WaitTime.counts)
	c.createTime.CopyTo(&s.CreateTime.counts)
	lastErr, lastErrAt := c.lastErr, c.lastErrAt
	p.unlock(now)

	p.tracer.Holds().CopyTo(&s.HoldTime.counts)
	s.WaitTime.counts.AddToBucket(0, s.Acquired-s.Waited+endedEarly)
	if lastErr != nil {
		s.LastError, s.LastErrorAt = lastErr.Error(), p.clock.Time(lastErrAt)
	}
	if q := p.config.Quota; q != nil {
		if s.QuotaSize = q.ledger.Size(); s.QuotaWaits > 0 || s.Waiting > 0 {
			s.QuotaHolders = q.ledger.Holders()
		}
	}
	for _, n := range s.DestroyedBy {
		s.Destroyed += n
	}
	return s
}

// A Loan describes a resource that is lent now.
type Loan struct {
	// Held is how long the loan has been open; up to a millisecond more if it has no Stack.
	Held time.Duration

	// Stack is where it was borrowed, in the layout of a panic's stack. It is empty
	// where none was recorded, which happens only in a pool that makes over 1,000
	// loans a second, and never with LeakThreshold or ReclaimAfter set.
	Stack string
}

// Loans returns the open loans, oldest first. It changes nothing in the pool.
func (p *Pool[T]) Loans() []Loan {
	var open []openLoan
	now := p.lock()
	p.stock.EachLoan(now, func(l stock.Loan[*entry[T]]) { open = append(open, newOpenLoan(l, now)) })
	p.unlock(now)
	slices.SortStableFunc(open, func(a, b openLoan) int { return cmp.Compare(b.held, a.held) })
	return resolveLoans(open)
}

// An openLoan is a Loan whose stack is not yet text.
type openLoan struct {
	held  time.Duration
	stack trace.Stack
}

func newOpenLoan[T any](l stock.Loan[*entry[T]], now instant) openLoan {
	return openLoan{now - l.Began, l.Value.note.Read(l.Number)}
}

// String names the loan on one line.
func (l openLoan) String() string {
	if line := l.stack.Line(); line != "" {
		return fmt.Sprintf("held %v by %s", human.Duration(l.held), line)
	}
	return fmt.Sprintf("held %v, with no stack recorded", human.Duration(l.held))
}

// resolveLoans turns each distinct stack into text once.
func resolveLoans(open []openLoan) []Loan {
	loans := make([]Loan, len(open))
	texts := map[trace.Stack]string{}
	for i, l := range open {
		text, known := texts[l.stack]
		if !known {
			text = l.stack.String()
			texts[l.stack] = text
		}
		loans[i] = Loan{Held: l.held, Stack: text}
	}
	return loans
}

// A DestroyReason says why a resource was destroyed.
type DestroyReason int

// The reasons for which a resource is destroyed.
const (
	ReasonIdle          DestroyReason = iota // unused for IdleTimeout
	ReasonLifetime                           // reached MaxLifetime, or the time that Expires gave
	ReasonMaxUses                            // reached MaxUses
	ReasonUnhealthy                          // Validate failed
	ReasonResetFailed                        // Reset failed
	ReasonUnusable                           // Reusable, or its default, said no
	ReasonDiscarded                          // Discard, or a panic in Do
	ReasonReclaimed                          // lent for ReclaimAfter
	ReasonLate                               // New returned it after its context had ended
	ReasonInvalidated                        // Invalidate
	ReasonResized                            // surplus after Resize
	ReasonClosed                             // Close
	ReasonPrepareFailed                      // Prepare failed
	ReasonRefreshed                          // replaced by Refresh, or by a Ping without Validate
	ReasonQuota                              // its place went to another pool of the quota
)

var reasonNames = [...]string{
	"idle", "lifetime", "max_uses", "unhealthy", "reset_failed", "unusable",
	"discarded", "reclaimed", "late", "invalidated", "resized", "closed",
	"prepare_failed", "refreshed", "quota",
}

// String returns a name that suits a metric's label, such as "max_uses".
func (r DestroyReason) String() string {
	if r < 0 || int(r) >= len(reasonNames) {
		return fmt.Sprintf("DestroyReason(%d)", int(r))
	}
	return reasonNames[r]
}

// DestroyCounts holds a count for each [DestroyReason], which is its index.
type DestroyCounts [len(reasonNames)]int64

// All yields every reason with its count.
func (c DestroyCounts) All() iter.Seq2[DestroyReason, int64] {
	return func(yield func(DestroyReason, int64) bool) {
		for reason, n := range c {
			if !yield(DestroyReason(reason), n) {
				return
			}
		}
	}
}
