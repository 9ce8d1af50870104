// Package trace decides which loans record their borrower's stack, and which are
// timed. Doing both for every loan would cost ten times as much as the loan.
//
// Stacks have a budget for the whole pool. While that lasts, every loan is also
// timed. Beyond it, loans are timed at random, and each stands for as many as its
// odds say, so that the estimate has no bias. A loan that is seen to be unusually
// long is always timed, and stands for itself.
//
// A Tracer is safe for concurrent use.
package trace

import (
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/histogram"
)

const (
	stackInterval = time.Millisecond     // the budget: one stack in each
	burst         = 4096 * stackInterval // unused budget is saved up to this

	timedPerInterval = 16   // the most loans to time in each stackInterval
	timedPerLevel    = 1024 // timed loans after which the odds lengthen, however little time has passed
	maxOdds          = 1 << 20

	// SuspectAge is the age at which a loan without a stack may be a leak.
	SuspectAge = time.Second
	// ReviewInterval is the least time between two reviews.
	ReviewInterval = SuspectAge / 4
)

// A Tracer samples the loans of one pool.
type Tracer struct {
	// Every loan reads these, and they change about once in each stackInterval.
	stackFrom  clock.Atomic  // a loan from this instant on records its stack
	odds       atomic.Uint32 // one loan in so many is timed; a power of two
	longBefore clock.Atomic  // an open loan that began before this is unusually long
	all        bool          // every loan records a long stack

	_ [64]byte // keeps the writes below off the cache line above

	timed   atomic.Int64 // since tickedAt
	holds   histogram.Recorder
	mean    clock.Mean
	typical clock.Typical

	mu        sync.Mutex
	spentTo   clock.Instant // the budget is used up to here
	tickedAt  clock.Instant
	mostOpen  atomic.Int64
	suspects  bool // a leak, so every loan records its stack
	reviewDue bool
}

// Init readies a tracer. With all set, it records every loan.
func (t *Tracer) Init(all bool) {
	t.all, t.spentTo = all, -burst
	t.odds.Store(1)
}

// Wants reports whether the loan that begins now needs a call of Begin. seed must
// differ from loan to loan.
func (t *Tracer) Wants(now clock.Instant, seed uint64) bool {
	return now >= t.stackFrom.Load() || wins(seed, t.odds.Load())
}

// wins is a lottery with the given odds. It scrambles the seed, so that no pattern
// in the loans can fall into step with it.
func wins(seed uint64, odds uint32) bool {
	high, low := bits.Mul64(seed^0xa0761d6478bd642f, seed*0xe7037ed1a0b428db)
	return uint32(high^low>>32)&(odds-1) == 0
}

// A Decision is what to record of a loan.
type Decision struct {
	Frames int    // of its stack; 0 for none
	Weight uint32 // how many loans its time stands for; 0 if it is not timed
	Review bool   // the pool has to call Review within a ReviewInterval
}

// Begin decides on a loan that Wants has picked.
func (t *Tracer) Begin(now clock.Instant, seed uint64) (d Decision) {
	if t.all {
		return Decision{Frames: longDepth, Weight: 1}
	}
	if now >= t.stackFrom.Load() {
		d.Frames, d.Review = shortDepth, t.spend(now)
	}
	if odds := t.odds.Load(); wins(seed, odds) {
		d.Weight = odds
		if t.timed.Add(1) == timedPerLevel && odds < maxOdds {
			t.odds.Store(2 * odds)
			t.timed.Store(0)
		}
	}
	return d
}

// spend pays for a stack, and sets the odds from the pace of the loans since the
// last one. It reports whether a review has become due.
func (t *Tracer) spend(now clock.Instant) (review bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.suspects {
		t.spentTo = min(max(t.spentTo, now-burst), now) + stackInterval
	}
	sampling := t.spentTo > now && !t.suspects
	loans, odds := float64(t.timed.Swap(0))*float64(t.odds.Load()), uint32(1)
	if sampling {
		t.stackFrom.Store(t.spentTo)
		t.tick(now)
		pace := loans * float64(stackInterval) / float64(max(now-t.tickedAt, stackInterval))
		odds <<= bits.Len(uint(math.Min(pace/timedPerInterval, maxOdds-1)))
	}
	t.odds.Store(odds)
	t.tickedAt = now
	review = (sampling || t.suspects) && !t.reviewDue
	t.reviewDue = t.reviewDue || review
	return review
}

// tick lets the ends of loans see that time has passed, without reading the clock.
func (t *Tracer) tick(now clock.Instant) { t.longBefore.Store(now - t.longHold()) }

func (t *Tracer) longHold() time.Duration {
	return max(stackInterval/4, clock.Times(4, t.typical.Get()))
}

// NoteOpen notes how many loans are open. A new record restores the budget: a
// quick leak sets one record after another, and could otherwise use up the pool
// before any loan is old enough to be suspected.
func (t *Tracer) NoteOpen(loans int, now clock.Instant) {
	if int64(loans) > t.mostOpen.Load() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.mostOpen.Store(int64(loans))
		t.spentTo = now - burst
		t.stackFrom.Store(0)
	}
}

// SeenLong reports whether an open loan that began at the given instant is known to
// be unusually long. It does not read the clock.
func (t *Tracer) SeenLong(began clock.Instant) bool { return began < t.longBefore.Load() }

// IsLong reports whether a loan of the given length is unusually long.
func (t *Tracer) IsLong(held time.Duration) bool { return held > t.longHold() }

// Ended takes in the length of a loan. long must say whether the loan would have
// been timed whatever its weight, and ok whether it ended well.
func (t *Tracer) Ended(held time.Duration, weight uint32, long, ok bool) {
	if weight != 0 {
		t.mean.Observe(held)
		// A loan that was cut short by a timeout must not drag it down. It may raise
		// it, or an estimate too low for any loan to end well would stay for ever.
		if ok || held > t.typical.Get() {
			t.typical.Observe(held)
		}
	}
	if long {
		weight = 1
	}
	if weight != 0 {
		t.holds.Record(held, weight)
	}
}

// MeanHold returns the recent average of all loans.
func (t *Tracer) MeanHold() time.Duration { return t.mean.Get() }

// TypicalHold returns the usual length of a loan that ends well.
func (t *Tracer) TypicalHold() time.Duration { return t.typical.Get() }

// Holds returns the record of hold times.
func (t *Tracer) Holds() *histogram.Recorder { return &t.holds }

// A Survey sums up the open loans for Review.
type Survey struct {
	now            clock.Instant
	named, unnamed clock.Instant // the latest start of an old loan of each kind
	again          clock.Instant
}

// NewSurvey returns a survey of no loans.
func NewSurvey(now clock.Instant) Survey { return Survey{now, -1, -1, clock.Never} }

// Add takes in one open loan.
func (s *Survey) Add(began clock.Instant, stack Stack) {
	switch old, named := s.now-began >= SuspectAge, stack != (Stack{}); {
	case old && named:
		s.named = max(s.named, began)
	case old:
		s.unnamed = max(s.unnamed, began)
	case !named:
		s.again = min(s.again, began+SuspectAge)
	}
}

// Review suspects a leak while an old loan has no stack, and no later old loan has
// one. It returns when it has to be called again.
func (t *Tracer) Review(s Survey) clock.Instant {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tick(s.now)
	if s.now < t.stackFrom.Load() { // loans are going unrecorded right now
		s.again = s.now
	}
	if t.suspects = s.unnamed > s.named; t.suspects {
		t.stackFrom.Store(0)
	}
	t.reviewDue = s.again != clock.Never
	return max(s.again, s.now+ReviewInterval)
}
