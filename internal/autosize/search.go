// Package autosize searches for the number of loans at once that gets the most
// work done.
//
// A search is in one of three stages. It climbs from a low limit in a few large
// steps, until loans get slower. It then tunes that limit, for as long as the limit
// holds anybody back. Otherwise it lifts the limit, and only watches for loans to
// get slower, which starts another climb. In any stage, a stall lets callers past a
// limit under which no loan ends.
package autosize

import (
	"math"
	"time"
)

const (
	never time.Duration = math.MaxInt64

	// A limit that has held nobody back for this long, and for this many holds, is lifted.
	unusedTime  = 10 * time.Second
	unusedHolds = 40
)

type stage int

const (
	climbing stage = iota
	tuning
	watching
)

// A Search is told of a pool's loans and answers with their limit. It is not safe
// for concurrent use. Every now is a monotonic time since the pool was made.
type Search struct {
	maxSize int // like open and every limit here, less the loans that were set aside
	wall    func() time.Time

	open, waiting int
	missed        bool          // the limit has turned a caller away since the last Step
	blockedAt     time.Duration // when the limit last held a caller back; never before the first loan

	stage  stage
	centre float64 // the best limit, as far as is known
	hold   float64 // a recent mean hold, in seconds
	cost   float64 // the [loans.cost] that later ones are compared with; 0 if unknown

	sample sample        // what is being measured
	since  time.Duration // loans that began earlier saw another load, and are left out of it
	until  time.Duration // the earliest that it may end

	climber climber
	tuner   tuner
	watcher watcher
	stall   stall
	crowd   crowd
}

// New returns a search within maxSize. Searches whose wall clocks agree probe in
// step, which keeps pools that share a backend from competing for it.
func New(maxSize int, wall func() time.Time) *Search {
	s := &Search{maxSize: maxSize, wall: wall, watcher: watcher{knee: noKnee}}
	s.startClimb(0, firstLimit)
	s.climber.first, s.blockedAt = true, never
	return s
}

// Guessing reports whether the limit is still one of a new pool's first steps, which
// says too little about the backend to refuse a caller for.
func (s *Search) Guessing() bool { return s.stage == climbing && s.climber.first }

// Missed records that the limit turned away a caller who never waits.
func (s *Search) Missed(now time.Duration) {
	s.sample.left++
	s.blockedAt, s.missed = now, true
}

// Resize sets the highest limit, which may be 0.
func (s *Search) Resize(maxSize int) { s.maxSize = maxSize - s.stall.aside }

// Lent records that a loan began.
func (s *Search) Lent(now time.Duration) {
	s.sample.pass(now, s.open, s.waiting)
	s.stall.lent(now)
	s.open++
	s.waiting = max(0, s.waiting-1)
	s.blockedAt = min(s.blockedAt, now)
}

// Ended records that a loan ended, and whether it got its work done.
func (s *Search) Ended(now, held time.Duration, ok bool) {
	s.sample.pass(now, s.open, s.waiting)
	if s.stall.aside > 0 && (now-held < s.stall.asideAt || s.open == 0) {
		s.setAside(-1) // it counts again, and ends
		s.open--
		return
	}
	if !s.stall.lasts() {
		s.crowd.loanEnded(now, s.open, s.waiting)
	}
	s.open--
	if s.stall.ended(now, held, s.limit()) {
		s.setAside(s.open)
		s.stall.asideAt = now
	}
	if now >= s.sample.from && now-held >= s.since {
		s.sample.add(held, ok)
	}
	if s.stage == tuning {
		s.tuner.ended(now, held, ok)
	} else if held < longestBlock {
		s.watcher.surgeEnds++
	}
}

// Step returns how many loans may be open. Call it after every change, with a
// caller who has just arrived among the waiting, and at again at the latest. While
// nobody waits, again is math.MaxInt64. Callers who stop waiting without a call of
// Lent count as turned away.
func (s *Search) Step(now time.Duration, waiting int) (limit int, again time.Duration) {
	s.sample.pass(now, s.open, s.waiting)
	s.sample.left += max(0, s.waiting-waiting)
	if s.waiting > 0 && s.waiting > s.limit()-s.open {
		s.blockedAt = now
	}
	s.waiting = waiting

	switch {
	case s.stage != watching && now-s.blockedAt > s.holds(unusedHolds, unusedTime):
		s.lift(now, s.centre)
	case s.stage == watching && s.surges(now):
		s.climbAgain(now, s.watcher.usual)
	case now < s.until:
	case s.stage == climbing:
		s.climb(now)
	case s.stage == tuning:
		s.tune(now)
	default:
		s.watch(now)
	}

	limit, again = s.allowed(), never
	switch {
	case (waiting > 0 || s.missed) && limit <= s.open && s.open < s.maxSize:
		again = s.unblock(now)
		limit = s.allowed()
	case limit < s.maxSize && waiting > limit-s.open:
		again = now + longestBlock/2 // the loans that are about to begin may stall
	}
	if s.missed = false; waiting == 0 {
		again = never
	} else if s.stage == tuning && s.maxSize > 0 {
		again = min(again, s.until)
	}
	return limit + s.stall.aside, again
}

// allowed is the limit with the loans that are let past it.
func (s *Search) allowed() int { return max(s.limit(), min(s.stall.floor, s.maxSize)) }

func (s *Search) limit() int {
	n := s.centre
	if s.stage == tuning {
		n = s.tuner.limit(n)
	}
	if s.stage == watching || n >= float64(s.maxSize) {
		return s.maxSize
	}
	return int(n + 0.5)
}

// holds returns the length of n recent holds, or least if that is longer.
func (s *Search) holds(n float64, least time.Duration) time.Duration {
	return max(least, seconds(n*s.hold))
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
