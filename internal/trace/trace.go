// Package trace decides which loans record their borrower's stack, and which are
// timed. Doing both for every loan would cost ten times as much as the loan.
//
// Stacks have a budget for the whole pool. While that lasts, every loan is also
// timed. Beyond it, loans are timed at random, and each stands for as many as its
// odds say, so that the estimate has no bias. The odds lengthen only as the loans add
// up, so that a short run is estimated well too. A loan that is seen to be unusually
// long is always timed, and stands for itself.
//
// A Tracer is safe for concurrent use.
package trace

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/histogram"
)

const (
	stackInterval   = time.Millisecond     // the budget: one stack in each
	burst           = 4096 * stackInterval // unused budget is saved up to this
	lowBudget       = 64 * stackInterval   // with less than this saved up, loans are timed at random
	restoreInterval = time.Minute

	// Far above the budget a stack is seldom that of the loan that matters, so with
	// busyPace loans in an interval, only one interval in thinning records one.
	busyPace = 4
	thinning = 16

	timedPerInterval = 6    // the most loans to time in each stackInterval, in the long run
	leastSample      = 1024 // no loan stands for more than one in so many of its busy spell
	maxOdds          = 1 << 20

	// A sample estimates rare long loans badly. So when it turns up one that could not
	// be seen to be long, closer times as many loans are timed for a while.
	closer    = 32
	closerFor = 2 * time.Second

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
	restoreAt  clock.Atomic  // see RunningOut
	all        bool          // every loan records a long stack

	_ [64]byte // keeps the writes below off the cache line above

	loans     atomic.Int64 // since pacedAt, as estimated by the weights
	surprised atomic.Bool  // by such a loan, since pacedAt
	holds     histogram.Recorder
	mean      clock.Mean
	typical   clock.Typical

	mu        sync.Mutex
	spentTo   clock.Instant // the budget is used up to here
	pacedAt   clock.Instant
	spell     int64 // loans since sampling began, up to pacedAt
	busy      bool  // the pace is at least busyPace
	skipped   int   // intervals since the last stack
	closerTo  clock.Instant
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
		d = t.spend(now)
	}
	if odds := t.odds.Load(); wins(seed, odds) {
		d.Weight = odds
		// This bounds the work where little or no time passes, as on synctest's clock.
		if t.loans.Add(int64(odds)) >= 2*leastSample*int64(odds) && odds < maxOdds {
			t.odds.Store(2 * odds)
		}
	}
	return d
}

// spend pays for a stack, unless another loan has just taken the last of the budget.
func (t *Tracer) spend(now clock.Instant) (d Decision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now < t.stackFrom.Load() {
		return d
	}
	if !t.suspects {
		t.spentTo = max(t.spentTo, now-burst) + stackInterval
		if t.spentTo > now {
			t.stackFrom.Store(t.spentTo)
		}
	}
	sampling := !t.suspects && t.spentTo > now-lowBudget
	if sampling {
		t.tick(now)
	}
	t.setOdds(sampling, now)
	if t.skipped++; !t.busy || t.skipped >= thinning {
		d.Frames, t.skipped = shortDepth, 0
	}
	d.Review = (sampling || t.suspects) && !t.reviewDue
	t.reviewDue = t.reviewDue || d.Review
	return d
}

// setOdds follows the pace of the loans. It needs t.mu.
func (t *Tracer) setOdds(sampling bool, now clock.Instant) {
	elapsed, odds := now-t.pacedAt, t.odds.Load()
	if sampling && elapsed < stackInterval/2 {
		return
	}
	loans, perInterval := max(int64(odds), t.loans.Swap(0)), 0.0
	if sampling {
		t.spell += loans
		perInterval = float64(loans) * float64(stackInterval) / float64(elapsed)
	} else {
		t.spell = 0
	}
	t.busy = perInterval >= busyPace
	if t.surprised.Swap(false) {
		t.closerTo = now + closerFor
	}
	if now < t.closerTo {
		perInterval /= closer
	}
	next := uint32(1) << bits.Len(uint(min(perInterval/timedPerInterval, float64(t.spell/(2*leastSample)), maxOdds-1)))
	if t.pacedAt = now; next != odds {
		t.odds.Store(next)
	}
}

// tick lets the ends of loans see that time has passed, without reading the clock.
func (t *Tracer) tick(now clock.Instant) { t.longBefore.Store(now - t.longHold()) }

func (t *Tracer) longHold() time.Duration {
	return max(stackInterval/4, clock.Times(4, t.typical.Get()))
}

// RunningOut notes that the pool has lent its last resource. That restores the budget,
// at most once in each restoreInterval: a quick leak could otherwise use up the pool
// before any loan is old enough to be suspected.
func (t *Tracer) RunningOut(now clock.Instant) {
	if now >= t.restoreAt.Load() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.restoreAt.Store(now + restoreInterval)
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
	} else if weight > 1 && t.IsLong(held-stackInterval) { // other loans would have ticked by then
		t.surprised.Store(true)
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
