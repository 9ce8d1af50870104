package autosize

import (
	"math"
	"time"
)

const (
	firstLimit  = 4
	climbFactor = 3

	// A step lasts until its cost is known to within this share, but for shortestStep
	// at least and for about longestStep holds at most.
	precision    = 0.1
	shortestStep = 20 * time.Millisecond
	longestStep  = 16

	// A cost of this many times the known one means that loans queue in the backend.
	congested = 1.2
)

// A climber multiplies the limit for as long as that makes loans no slower.
type climber struct {
	from float64 // the first step's limit
	last sample  // the step before this one
	base float64 // the lowest cost of any step, with a margin for chance
}

func (s *Search) startClimb(now time.Duration, from float64) {
	s.stage, s.climber = climbing, climber{from: max(firstLimit, from), base: math.Inf(1)}
	s.startStep(now, s.climber.from)
}

func (s *Search) startStep(now time.Duration, limit float64) {
	s.centre, s.sample, s.since, s.until = limit, newSample(now), now, now
}

// measured reports whether a step has lasted long enough, and by how many standard
// errors to doubt its cost. While the queue grows, a rough figure has to do.
func (m *sample) measured(hurried bool) (doubt float64, ok bool) {
	holds := m.ended / max(firstLimit, m.open())
	if holds < 1 {
		return 0, false
	}
	// Short loans end first, so the more that holds vary, the more have to pass.
	precise := m.noise() < precision*precision && holds >= 1+2*m.noise()*m.ended
	if m.length() >= shortestStep && (precise || holds >= longestStep) {
		return 1, true
	}
	return 2.5, hurried
}

// climb ends the current step if it can, and chooses what comes next.
func (s *Search) climb(now time.Duration) {
	c, m := &s.climber, &s.sample
	if s.stall.lentAt <= s.since && s.open > s.limit() {
		s.sample = newSample(now) // the loans of a higher limit have yet to end
		return
	}
	hurried := float64(s.waiting-m.backlog+m.left) > m.open()
	doubt, ok := m.measured(hurried)
	if !ok {
		return
	}
	if m.done > 0 {
		s.hold = m.hold()
	}
	switch long := s.hold > longestBlock.Seconds(); {
	case m.bound(-doubt) > congested*c.base:
		s.passedKnee(now)
	case m.done == 0:
		s.startStep(now, s.centre)
	case c.from > firstLimit && long:
		s.startClimb(now, firstLimit) // the first loans to end made the crowd look smaller than it is
	case long, // further steps would keep callers waiting too long
		s.cost == 0 && hurried && c.last.done == 0, // a first load that builds up gradually can be watched instead
		m.carried() && (s.cost == 0 || m.bound(-2) <= congested*s.cost):
		s.cost = m.bound(1)
		s.lift(now)
	case m.carried() || s.centre >= float64(s.maxSize):
		// Other pools may be slowing the backend down, which only probing in step can tell.
		s.startTuning(now, min(s.centre, 2*m.open()-m.standing()), *m)
	default:
		c.base, c.last = min(c.base, m.bound(doubt)), *m
		s.startStep(now, max(s.centre, climbFactor*min(s.centre, m.open())))
	}
}

// passedKnee ends a climb whose last step made loans slower.
func (s *Search) passedKnee(now time.Duration) {
	last, m := s.climber.last, &s.sample
	if s.climber.from > firstLimit && last.bound(-2) > congested*s.cost {
		s.startClimb(now, firstLimit) // it began past the knee
		return
	}
	// Tuning starts near this step only if loans were barely slower, as a pool that
	// shares its backend sees just a part of the harm that it does. It starts below
	// the step before if less work got done.
	speed := min(1, last.cost()/m.cost())
	before := min(last.open(), math.Sqrt(last.open()*m.open()*speed))
	s.startTuning(now, max(before, m.open()*speed*speed*speed), last)
}
