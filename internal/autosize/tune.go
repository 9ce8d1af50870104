package autosize

import (
	"math"
	"time"
)

// Time is cut into slots by the wall clock. In each cycle of slots the limit is
// above its centre for one, below it for the next, and at it for the rest.
const (
	high = iota
	low
	rest
)

var (
	cycle            = int64(4)
	worthwhile       = 0.1
	wA, wB           = 0.06, 0.3
	minStep, maxStep = 0.08, 1.0
	noiseK           = 2.0
	lagK             = 0.5
)

const (
	shortestSlot = 250 * time.Millisecond
	upheaval     = 3
)

// A tuner moves a limit by comparing the work done just above and below it.
type tuner struct {
	phase  int
	length time.Duration // of a slot
	above  sample        // the last slot, if it was a high one
	trend  float64
	reach  float64
}

func (t *tuner) limit(centre float64) float64 {
	width := 1 + wA + wB/math.Sqrt(centre)
	switch t.phase {
	case high:
		return max(centre*width, math.Floor(centre)+1)
	case low:
		return max(1, min(centre/width, math.Floor(centre)))
	}
	return centre
}

func (t *tuner) abandon() { t.phase = rest }

func (t *tuner) move(above, below *sample) float64 {
	span := math.Log(above.open() / below.open())
	if above.done == 0 || below.done == 0 || !(span > 0.02) {
		return 1
	}
	gain := 1 - math.Log(above.cost()/below.cost())/span
	noise := (above.noise() + below.noise()) / (span * span)
	pull := max(-1, min(1, (gain-worthwhile-lagK*t.reach/t.length.Seconds())/math.Sqrt(0.1+noiseK*noise))) / math.Sqrt(1+noise)
	if pull*t.trend < 0 {
		t.trend /= 4
	}
	step := min(maxStep, minStep*math.Exp2(max(0, math.Abs(t.trend)-1)))
	t.trend = max(-5, min(5, 0.9*t.trend+pull))
	return math.Exp(step * pull)
}

func (s *Search) startTuning(now time.Duration, centre float64, m *sample) {
	s.stage, s.centre, s.tuner = tuning, max(1, min(centre, float64(s.maxSize))), tuner{phase: rest, reach: m.hold(), length: shortestSlot}
	s.hold, s.cost = m.hold(), m.cost()
	s.startSlot(now, m.ended)
}

func (s *Search) startSlot(now time.Duration, loans float64) {
	t := &s.tuner
	length := t.length
	for length < seconds(4*t.reach) {
		length *= 4
	}
	for length > shortestSlot && length/4 > seconds(4.5*t.reach) {
		length /= 4
	}
	wall := time.Duration(s.wall().UnixNano())
	slot := (wall + length/8) / length
	left := (slot+1)*length - wall
	switch phase := int64(slot) % cycle; {
	case phase == high && left > length*3/4:
		t.phase = high
	case phase == low && t.phase == high && length == t.length:
		t.phase = low
	default:
		t.phase = rest
	}
	t.length, s.until = length, now+left
	ceiling := s.sample.ceiling
	s.sample = newSample(now + left*3/10)
	if t.phase != low {
		ceiling = s.hold * max(2*upheaval, math.Sqrt(loans)/2)
	}
	s.sample.ceiling = ceiling
}

func (s *Search) tune(now time.Duration) {
	m, t := s.sample, &s.tuner
	switch {
	case m.ended >= firstLimit && m.done > 0 && m.leastCost() > upheaval*s.cost && !m.carried():
		s.centre = max(min(s.centre, firstLimit), s.centre/math.Sqrt(m.cost()/s.cost))
		s.hold, s.cost, t.trend, t.phase = m.hold(), m.cost(), 0, rest
	case t.phase == high:
		t.above = m
	case t.phase == low && t.above.carried() && float64(t.above.least) < 0.75*m.open():
		if m.queued > 0 || m.left > 0 {
			s.centre = min(s.centre*1.25, float64(s.maxSize))
		}
		t.trend = 0
	case t.phase == low:
		s.centre = max(1, min(s.centre*t.move(&t.above, &m), float64(s.maxSize)))
		if !t.above.carried() && m.done > 0 {
			s.pause = 0
		}
	}
	if m.done > 0 {
		s.hold += (m.hold() - s.hold) / 3
		s.cost += (m.cost() - s.cost) / 3
		t.reach += (m.squares/m.sum - t.reach) / 3
	}
	s.startSlot(now, m.ended)
}
