package autosize

import "time"

const (
	// longestBlock is the longest that the limit keeps every caller waiting.
	longestBlock = time.Second
	// The pool has stalled when nothing has moved for this many holds, and for longestBlock.
	stallHolds = 5
)

// A stall notices when the open loans do not end, because they are long or their
// holders wait for a second resource.
type stall struct {
	lentAt  time.Duration // when the last loan began
	movedAt time.Duration // when a loan last ended, or began within the limit

	forced      bool          // a caller was let past the limit, and no loan has ended since
	forcedAt    time.Duration // when the first such caller was
	overtakes   int           // how often in a row such a loan was the next to end
	nestedUntil time.Duration // having to let another past before this means that loans are nested

	aside   int           // open loans that no longer count against the limit
	asideAt time.Duration // they began before this
}

func (t *stall) lent(now time.Duration) {
	t.lentAt = now
	if !t.forced {
		t.movedAt = now
	}
}

// ended reports whether the loans within the limit are there to stay: those that
// are let past it keep ending first.
func (t *stall) ended(now, held time.Duration) bool {
	if t.forced && now-held >= t.forcedAt {
		t.overtakes++
	} else {
		if t.overtakes > 0 && now-t.movedAt < longestBlock/20 {
			t.nestedUntil = now + 2*longestBlock // this holder may have waited for the loan that was let past
		}
		t.overtakes = 0
	}
	t.movedAt, t.forced = now, false
	if t.overtakes < 2 {
		return false
	}
	t.overtakes, t.asideAt = 0, now
	return true
}

// setAside has n more loans not count against the limit.
func (s *Search) setAside(n int) {
	s.stall.aside += n
	s.maxSize -= n
}

// unblock answers Step when only the limit keeps callers waiting. It lets one of
// them past halfway to a stall and in every second, and lifts the limit at a stall.
func (s *Search) unblock(now time.Duration) (limit int, again time.Duration) {
	t, patience := &s.stall, s.holds(stallHolds, longestBlock)
	if s.stage == climbing && s.climber.last.done > 0 {
		patience = s.holds(climbFactor*stallHolds, longestBlock) // the step may have made loans far slower
	}
	liftAt, forceAt := t.movedAt+patience, t.lentAt+longestBlock
	if !t.forced {
		forceAt = min(forceAt, t.movedAt+patience/2)
	}
	switch {
	case now >= liftAt, now >= forceAt && now < t.nestedUntil && s.open <= s.limit():
		s.lift(now)
		return s.maxSize, never
	case now < forceAt:
		return s.limit(), min(liftAt, forceAt)
	case !t.forced:
		t.forced, t.forcedAt = true, now
	}
	if s.open/3 > s.limit()/2 {
		s.since = now + 1 // the limit has only just come down, so this loan says nothing about it
	}
	return s.open + 1, min(liftAt, now+longestBlock)
}
