package autosize

import "time"

const (
	// longestBlock is the longest that the limit keeps every caller waiting.
	longestBlock = time.Second
	// The pool has stalled when no loan has ended for this many holds, and for longestBlock.
	stallHolds = 4
	// A loan that has outlasted this many others in a row is there to stay.
	lastingHolds = 100
	// Loans flow once this many have ended with no caller let past the limit.
	flowingLoans = 12
)

// A stall notices when the open loans do not end, because they are long or their
// holders wait for a second resource.
type stall struct {
	lentAt  time.Duration // when the last loan began
	blocked bool          // the limit has held a caller back since a loan last ended
	movedAt time.Duration // when a loan last ended, or began before that happened
	since   time.Duration // movedAt, but for the few loans that end after a caller is let past
	toEnd   int           // how many more of those there may be

	floor   int           // the limit that lets callers past the real one; 0 if none is
	floorAt time.Duration // when the first of them was let past
	passed  int           // how many of their loans have ended

	aside   int           // open loans that no longer count against the limit
	asideAt time.Duration // they began before this
}

// lasts reports whether loans have lately needed a caller to be let past the limit.
func (t *stall) lasts() bool { return t.toEnd > 0 }

func (t *stall) lent(now time.Duration) {
	if t.lentAt = now; !t.blocked {
		t.move(now)
	}
}

func (t *stall) move(now time.Duration) {
	if t.movedAt = now; !t.lasts() {
		t.since = now
	}
}

// ended reports whether the open loans are there to stay, as those that are let past
// them keep ending first.
func (t *stall) ended(now, held time.Duration, limit int) (lasting bool) {
	t.toEnd = max(0, t.toEnd-1)
	switch {
	case t.floor == 0:
	case now-held >= t.floorAt:
		t.passed++
	case t.passed == 0:
		t.floor, t.toEnd = 0, 0 // this loan needed no help
	default:
		t.floor--
	}
	if lasting = t.floor > 0 && t.passed >= lastingHolds; lasting || t.floor <= limit {
		t.floor = 0
	}
	t.move(now)
	t.blocked = false
	return lasting
}

// setAside has n more loans not count against the limit.
func (s *Search) setAside(n int) {
	s.stall.aside += n
	s.open -= n
	s.maxSize -= n
}

// A crowd remembers how many callers, with a loan or in the queue, the limit has been
// holding back while loans flowed. It lags by a second or two, to leave out newcomers.
type crowd struct {
	size, next int
	nextAt     time.Duration
	ended      int // loans, since the queue was last empty
}

func (c *crowd) loanEnded(now time.Duration, open, waiting int) {
	switch c.ended++; {
	case waiting == 0:
		*c = crowd{}
	case c.ended == flowingLoans:
		c.size, c.next, c.nextAt = open+waiting, open+waiting, now+longestBlock
	case c.ended > flowingLoans && now >= c.nextAt:
		c.size, c.next, c.nextAt = c.next, open+waiting, now+longestBlock
	}
}

// patience is how long the limit stands while no loan ends. An overloaded backend is
// silent too, and letting a crowd in would make that far worse, so the limit stands
// longer against one. Long and nested loans show as callers beyond the crowd.
func (s *Search) patience() time.Duration {
	if 4*s.waiting > 5*s.open && s.waiting+s.open/2 < s.crowd.size {
		return s.holds(lastingHolds, 3*longestBlock)
	}
	return s.holds(stallHolds, longestBlock)
}

// suspectedKnee says whether a stall may be overload after all.
func (s *Search) suspectedKnee() float64 {
	switch {
	case s.crowd.size > 0:
		return 0
	case s.stage == climbing && s.watcher.pause < longestPause:
		if s.climber.inFirstStep() {
			return s.watcher.knee // the few loans of this step may have been long by chance
		}
		return 0
	}
	return noKnee
}

// unblock acts when only the limit holds callers back. It lets one of them past
// halfway to a stall and then once a second, and lifts the limit when its patience
// ends. It returns when it is next due.
func (s *Search) unblock(now time.Duration) (again time.Duration) {
	t := &s.stall
	t.blocked = true
	passAt, interval := t.movedAt+s.holds(stallHolds, longestBlock)/2, s.holds(stallHolds/2, longestBlock)
	if s.hold == 0 {
		passAt = t.movedAt + longestBlock // one more loan might keep the first ones from ending in time
	}
	liftAt := max(t.since+s.patience(), passAt)
	if t.floor > 0 {
		passAt = max(t.lentAt, t.movedAt) + interval
	}
	switch {
	case now >= liftAt:
		s.lift(now, s.suspectedKnee())
		return never
	case now < passAt:
		return min(liftAt, passAt)
	case t.floor == 0:
		t.floorAt, t.passed = now, 0
	}
	if s.open/3 > s.limit()/2 {
		s.since = now + 1 // the limit has only just come down, so this loan says nothing about it
	}
	t.floor, t.toEnd = s.open+1, flowingLoans
	return min(liftAt, now+interval)
}
