// Package autosize searches for the number of loans at once that gets the most
// work done.
//
// A search is in one of three stages. It climbs from a low limit in a few large
// steps, until holds get longer. It then tunes that limit for as long as callers
// queue. Once the backend keeps up with them it lifts the limit, and only watches
// for holds to get longer again.
package autosize

import (
	"math"
	"time"
)

const (
	never time.Duration = math.MaxInt64

	firstLimit = 4
	// longestBlock is the longest that the limit keeps every caller waiting.
	longestBlock = time.Second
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
	maxSize int
	wall    func() time.Time

	open, waiting    int
	lentAt           time.Duration // when the last loan began
	blockedAt        time.Duration // when the limit last held a caller back, or never
	movedAt          time.Duration // when a loan last ended, or began within the limit
	relieved         bool
	pause, calmUntil time.Duration

	stage  stage
	centre float64       // the best limit, as far as is known
	hold   float64       // a recent mean hold, in seconds
	cost   float64       // the cost of a loan that later ones are compared with; 0 if unknown
	sample sample        // what is being measured
	until  time.Duration // when the sample may end

	lastStep sample // while climbing, the step before this one
	base     float64
	tuner    tuner
}

// New returns a search within maxSize. Searches whose wall clocks agree probe in
// step, which keeps pools that share a backend from competing for it.
func New(maxSize int, wall func() time.Time) *Search {
	s := &Search{maxSize: maxSize, wall: wall, blockedAt: never, hold: longestBlock.Seconds() / stallHolds}
	s.startClimb(0, firstLimit)
	return s
}

// Resize sets the highest limit, which may be 0.
func (s *Search) Resize(maxSize int) { s.maxSize = maxSize }

// Lent records that a loan began.
func (s *Search) Lent(now time.Duration) {
	s.sample.pass(now, s.open, s.waiting)
	if !s.relieved {
		s.movedAt = now
	}
	s.open++
	s.waiting = max(0, s.waiting-1)
	s.lentAt, s.blockedAt = now, min(s.blockedAt, now)
}

// Ended records that a loan ended, and whether it got its work done.
func (s *Search) Ended(now, held time.Duration, ok bool) {
	s.sample.pass(now, s.open, s.waiting)
	s.open--
	s.movedAt, s.relieved = now, false
	// A step of the climb is too short to outlast the loans of the one before.
	if now >= s.sample.from && (s.stage != climbing || now-held >= s.sample.from) {
		s.sample.add(held, ok)
	}
}

// Step returns how many loans may be open. Call it after every change, with a
// caller who has just arrived among the waiting, and at again at the latest.
// While nobody waits, again is math.MaxInt64.
func (s *Search) Step(now time.Duration, waiting int) (limit int, again time.Duration) {
	s.sample.pass(now, s.open, s.waiting)
	s.sample.left += max(0, s.waiting-waiting)
	if s.waiting > 0 && s.waiting > s.limit()-s.open {
		s.blockedAt = now
	}
	s.waiting = waiting

	switch {
	case s.stage != watching && now-s.blockedAt > max(10*time.Second, seconds(40*s.hold)):
		s.lift(now)
	case now < s.until:
	case s.stage == climbing:
		s.climb(now)
	case s.stage == tuning:
		s.tune(now)
	default:
		s.watch(now)
	}

	limit, again = s.limit(), never
	if waiting > 0 && limit < s.maxSize {
		if s.until > now {
			again = s.until
		}
		if s.open >= limit && s.open < s.maxSize {
			return s.unblock(now, again)
		}
	}
	return limit, again
}

func (s *Search) limit() int {
	n := s.centre
	switch s.stage {
	case watching:
		return s.maxSize
	case tuning:
		n = s.tuner.limit(n)
	}
	if n >= float64(s.maxSize) {
		return s.maxSize
	}
	return int(n + 0.5)
}

const stallHolds = 5

func (s *Search) unblock(now, again time.Duration) (int, time.Duration) {
	patience := max(longestBlock, seconds(stallHolds*s.hold))
	if s.stage == climbing && s.lastStep.done > 0 {
		patience = max(longestBlock, seconds(climbFactor*stallHolds*s.hold))
	}
	liftAt, oneAt := s.movedAt+patience, s.lentAt+longestBlock/2
	switch {
	case now >= liftAt:
		s.lift(now)
		return s.maxSize, never
	case now >= oneAt:
		if !s.relieved && now-s.movedAt >= patience/2 {
			s.centre = max(s.centre, float64(s.open+1))
			s.tuner.abandon()
		}
		s.relieved = true
		return s.open + 1, min(again, liftAt)
	}
	return s.limit(), min(again, liftAt, oneAt)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
