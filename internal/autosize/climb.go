package autosize

import (
	"math"
	"time"
)

const (
	climbFactor  = 3
	shortestStep = 20 * time.Millisecond
	// A cost this many times the known one means that loans queue in the backend.
	congested = 1.2
)

func (s *Search) startClimb(now time.Duration, from float64) {
	s.stage, s.lastStep = climbing, sample{}
	s.startStep(now, max(firstLimit, from))
}

func (s *Search) startStep(now time.Duration, limit float64) {
	s.centre, s.sample, s.until = limit, newSample(now), now+shortestStep
}

// climb ends a step once as many loans have ended as were open, which takes about
// one hold. The limit multiplies for as long as that makes loans no slower.
func (s *Search) climb(now time.Duration) {
	m, last := s.sample, &s.lastStep
	if s.open > s.limit() && m.ended == 0 {
		s.startStep(now, s.centre) // the loans of a higher limit have yet to end
		return
	}
	if m.ended < max(firstLimit, m.open()) {
		return
	}
	if m.done > 0 {
		s.hold = m.hold()
	}
	switch {
	case last.done > 0 && m.leastCost() > congested*s.base:
		// This many loans would do the same work if none of them queued.
		s.startTuning(now, max(last.open(), m.open()*last.cost()/m.cost()), last)
	case m.done == 0:
		s.startStep(now, s.centre)
	case m.carried() && (s.cost == 0 || m.leastCost() <= congested*s.cost):
		s.cost = m.cost()
		s.lift(now)
	case m.carried() || s.centre >= float64(s.maxSize):
		s.startTuning(now, min(s.centre, m.open()), &m)
	default:
		if last.done == 0 {
			s.base = math.Inf(1)
		}
		s.base, s.lastStep = min(s.base, m.cost()*math.Exp(math.Sqrt(m.noise()))), m
		s.startStep(now, max(s.centre, climbFactor*m.open()))
	}
}

func (s *Search) lift(now time.Duration) {
	s.calmUntil = now + s.pause
	s.pause = min(max(2*time.Second, 4*s.pause), time.Minute)
	s.startWatch(now)
}

func (s *Search) startWatch(now time.Duration) {
	s.stage, s.sample, s.until = watching, newSample(now), now+max(shortestSlot, seconds(4*s.hold))
}

// watch starts a climb if, even at their fewest, more loans were open than the
// same work took at the known cost. A load that only comes in bunches passes.
func (s *Search) watch(now time.Duration) {
	m := s.sample
	if m.done > 0 {
		s.hold = m.hold()
	}
	needed := m.open() * s.cost / m.leastCost()
	if now >= s.calmUntil && m.ended >= firstLimit && m.least > 2 && float64(m.least) > congested*needed {
		s.blockedAt = now
		s.startClimb(now, needed)
		return
	}
	if m.done > 0 && (s.cost == 0 || m.cost() < s.cost/2) && m.open() > 0 {
		s.cost = m.cost()
	}
	s.startWatch(now)
}
