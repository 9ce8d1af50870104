package autosize

import (
	"math"
	"time"
)

const (
	firstLimit  = 3 // of a new pool
	lowestStart = 2 // of a later climb

	// A step lasts until its cost is known to within this share, but for shortestStep
	// and fewestRounds at least, and for mostRounds at most. In a round, as many loans
	// end as are open.
	precision                = 0.06
	shortestStep             = 20 * time.Millisecond
	fewestRounds, mostRounds = 2, 14

	// A step that raises the cost by this factor ends the climb. It is small because a
	// pool that shares its backend sees only a part of the harm that it does.
	slower = 1.1
	// Once the queue has grown, callers need the next step, and it takes this factor.
	muchSlower = 1.7
)

// A climber doubles the limit for as long as that makes loans no slower.
type climber struct {
	first   bool    // this is a new pool's climb
	hurried bool    // the queue has grown in some step, so callers do not wait for each other
	best    sample  // the step with the lowest cost
	base    float64 // that cost, with a margin for chance

	// The time and the length of the queue at the end of this step's first round.
	roundAt time.Duration
	backlog int
}

func (c *climber) inFirstStep() bool { return c.best.done == 0 }

func (s *Search) startClimb(now time.Duration, from float64) {
	s.stage, s.blockedAt, s.climber = climbing, now, climber{base: math.Inf(1)}
	s.startStep(now, from)
}

// climbAgain answers a sample whose loans were slow. Those that have ended may be the
// quickest, so the time that all have been open gives the hold.
func (s *Search) climbAgain(now time.Duration, from float64) {
	s.hold = max(s.hold, s.sample.busy/max(1, s.sample.ended))
	s.startClimb(now, max(lowestStart, from))
}

func (s *Search) startStep(now time.Duration, limit float64) {
	last := s.sample
	s.centre, s.sample, s.since, s.until = limit, newSample(now), now, now
	if !s.climber.inFirstStep() {
		s.sample.ceiling = ceiling(last.hold(), last.ended)
	}
}

// climb ends the current step once it has seen enough.
func (s *Search) climb(now time.Duration) {
	c, m := &s.climber, s.sample
	switch {
	case s.stall.lentAt <= s.since && s.open > s.limit():
		s.sample = newSample(now) // the loans of a higher limit have yet to end
		return
	case m.done > 0 && !s.stall.lasts():
		s.hold = m.hold()
	case m.ended == 0 && c.inFirstStep():
		s.hold, s.crowd = min(s.hold, s.cost), crowd{} // if overload made loans slow, they are quick again by now
	}
	rounds := m.ended / max(1, min(s.centre, m.open()))
	if rounds < 1 {
		c.roundAt, c.backlog = now, s.waiting
		return
	}
	if c.inFirstStep() && min(m.hold(), m.bound(-2)) > longestBlock.Seconds() {
		s.lift(now, noKnee) // loans are long by nature, and more steps would keep callers waiting
		return
	}

	// The queue's growth in one hold is the number of loans that are missing.
	growth := float64(s.waiting-c.backlog) * m.hold() / max(m.hold(), (now-c.roundAt).Seconds())
	urgent := growth > m.open()/5 || c.hurried && float64(s.waiting) > m.open()
	// Short loans end first, so the more that holds vary, the more they seem too short.
	m.stretch(1 + m.spread()/rounds)
	if rounds >= fewestRounds && (urgent || c.knows(&m, rounds, s.waiting)) {
		c.hurried = c.hurried || urgent
		s.endStep(now, m, growth)
	}
}

// knows reports whether a step has shown if it makes loans slower.
func (c *climber) knows(m *sample, rounds float64, waiting int) bool {
	switch {
	case m.bound(-2) > upheaval*c.base:
		return true
	case m.length() < shortestStep:
		return false
	case rounds >= mostRounds:
		return true
	case m.cost() > slower*c.base && m.bound(-2) <= slower*c.base:
		return false // they seem slower, which may be chance
	case !m.carried() && float64(waiting+m.left) <= m.open():
		return true // the next step will serve every caller, so precision is not worth the wait
	}
	return m.error() < precision && rounds >= 1+2*m.spread()
}

// endStep takes another step, or else tunes or lifts the limit.
func (s *Search) endStep(now time.Duration, m sample, growth float64) {
	c := &s.climber
	// Tuning starts below the knee, where it leaves room for other pools, unless callers need more.
	tolerated, share := slower, 0.6
	if c.hurried {
		tolerated, share = muchSlower, 1
	}
	past := m.bound(-1) > tolerated*c.base
	kept := m.done > 0 && m.carried() && growth <= m.open()/5
	catchingUp := c.hurried && m.done > 0 && growth < -m.open()/20
	switch {
	case kept && (m.bunched() || c.first && (c.inFirstStep() || m.cost() <= slower*c.best.cost())):
		s.lift(now, noKnee)
		s.cost = m.bound(2)
	case past && !catchingUp:
		cost := max(m.cost(), m.busy/max(1, m.done)/2) // the ceiling may hide how slow loans are
		s.startTuning(now, share*m.open()*math.Sqrt(min(1, c.best.cost()/cost)), c.best)
	case m.done == 0, catchingUp && !past && float64(s.waiting) <= m.open():
		s.startStep(now, s.centre)
	case past || kept || s.centre >= float64(s.maxSize):
		// Other pools may be slowing the backend down, which only probing in step can tell.
		s.startTuning(now, min(s.centre, m.open()+m.swing()), m)
	default:
		if m.bound(1) < c.base {
			c.best, c.base, s.cost = m, m.bound(1), m.cost()
		}
		next := 2*m.open() + 1
		if c.hurried { // enough for the arrivals and the backlog, unless the step itself slows loans down
			next = 1.5 * max(m.open(), (m.open()+growth)*min(1, c.base/m.cost()))
		}
		s.startStep(now, max(s.centre, next))
	}
}
