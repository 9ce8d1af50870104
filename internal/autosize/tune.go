package autosize

import (
	"math"
	"time"
)

// Time is cut into slots by the wall clock. In each cycle of four, the limit is above
// its centre for one slot and below it for the next, and then rests at it.
type phase int

const (
	above phase = iota
	below
	resting
	cycle = 4
)

const (
	// A slot lasts shortestSlot times a power of four, so that pools agree on it,
	// and for at least slotHolds holds.
	shortestSlot = 250 * time.Millisecond
	slotHolds    = 2.5

	// The limit rises if 1% more loans get at least this percentage more work done.
	worthwhile = 0.1

	// The logarithm of the most that one comparison moves the centre.
	firstStride, shortestStride, longestStride = 0.3, 0.08, 0.8

	// A cost of this many times the known one starts a new climb.
	upheaval = 3
)

// A tuner moves a limit by comparing the work done just above and just below it.
type tuner struct {
	phase  phase
	extra  bool          // this slot is one in which other pools may be resting
	length time.Duration // of a slot
	reach  float64       // the mean hold, weighted by length, in seconds
	above  sample        // the last slot above the centre

	rested float64 // the last slot's cost, if it was at the centre, or 0
	jitter float64 // the variance of the logarithm of the ratio of two such costs in a row

	pull   float64 // the last comparison's verdict, from -1 for down to 1 for up
	stride float64
}

// limit probes relatively further around a small centre. Among pools that share a
// backend, a small one then sees more gain than a large one, and their shares even out.
func (t *tuner) limit(centre float64) float64 {
	if t.phase == resting {
		return centre
	}
	width := 1.06 + 0.3/math.Sqrt(centre)
	if t.phase == above {
		return max(centre*width, math.Floor(centre)+1)
	}
	return max(1, min(centre/width, math.Floor(centre)))
}

// next moves on to the slot that the wall clock is in, and returns what is left of it.
func (t *tuner) next(wall time.Time) time.Duration {
	was := t.length
	for t.length < seconds(slotHolds*t.reach) {
		t.length *= 4
	}
	for t.length > shortestSlot && t.length/4 > seconds(1.3*slotHolds*t.reach) {
		t.length /= 4
	}
	early := t.length / 8 // the two clocks drift, so a slot may end just before the next is due
	at, length := uint64(wall.UnixNano())+uint64(early), uint64(t.length)
	p, left := phase(at/length%cycle), t.length+early-time.Duration(at%length)
	t.extra = p >= resting
	if t.pull < -0.3 && t.length > shortestSlot {
		p %= resting // too many loans make slots long, so there is no rest on the way down
	}
	if p == above && left > t.length*3/4 || p == below && t.phase == above && t.length == was {
		t.phase = p
	} else {
		t.phase = resting
	}
	return left
}

// note learns from a slot how long holds are, and how much the backend's speed
// varies by itself, which the spread of holds within one slot does not show.
func (t *tuner) note(m *sample) {
	t.reach += (m.squares/m.sum - t.reach) / 3
	before := t.rested
	if t.rested = 0; t.phase == resting {
		t.rested = m.cost()
	}
	if before > 0 && t.rested > 0 {
		change := math.Log(t.rested / before)
		t.jitter += (min(change*change, 0.1) - t.jitter) / 4
	}
}

// compare returns the factor by which to move the centre, given the slot below it.
func (t *tuner) compare(centre float64, below *sample) float64 {
	if t.above.carried() && t.above.standing() < 0.8*below.open() {
		// The backend keeps up with a load that comes in bunches, so make room for them.
		t.pull = 0
		if below.blocked() {
			return 1.25
		}
		return 1
	}
	span := math.Log(t.above.open() / below.open())
	if t.above.done == 0 || below.done == 0 || math.IsNaN(span) || math.IsInf(span, 0) || span < 0.02 {
		return 1
	}
	gain := 1 - math.Log(t.above.cost()/below.cost())/span
	noise := max(t.jitter, t.above.noise()+below.noise()) / (span * span)
	// Loans that straddle two slots make them look alike, which passes for a gain.
	gain -= worthwhile + t.reach/t.length.Seconds()/2
	pull := max(-1, min(1, gain/math.Sqrt(0.1+2*noise))) / math.Sqrt(1+noise)
	if t.extra && pull > 0 {
		t.pull = 0 // a pool that probes alone gains at the others' expense
		return 1
	}
	// Strides lengthen while verdicts are clear and agree. After a turn they shorten,
	// and do not lengthen again at once, or the centre would swing for ever.
	agreement := pull * t.pull
	if agreement >= 0 {
		t.pull, t.stride = pull, t.stride*(0.85+1.45*agreement)
	} else {
		t.pull, t.stride = pull*(1+agreement), t.stride*(0.85+0.45*agreement)
	}
	t.stride = max(shortestStride, min(t.stride, longestStride))
	if t.above.carried() && pull > 0.6 {
		return math.Exp(t.stride * pull)
	}
	// A limit above the number of callers is never tested again, so that takes a clear verdict.
	return min(math.Exp(t.stride*pull), (below.open()+float64(below.backlog+below.left))/centre)
}

// startTuning takes m as a sample of what to expect at the centre.
func (s *Search) startTuning(now time.Duration, centre float64, m sample) {
	s.stage, s.cost, s.since = tuning, m.cost(), now
	s.tuner = tuner{phase: resting, length: shortestSlot, reach: m.hold(), stride: firstStride}
	s.moveTo(centre)
	s.startSlot(now, m.ended)
}

func (s *Search) moveTo(centre float64) { s.centre = max(1, min(centre, float64(s.maxSize))) }

// startSlot leaves the start of a slot out of its sample, for the loans of the slot
// before to end and for other pools' clocks to catch up.
func (s *Search) startSlot(now time.Duration, loans float64) {
	left, ceiling := s.tuner.next(s.wall()), s.sample.ceiling
	s.sample, s.until = newSample(now+left*3/10), now+left
	// A rare long loan would drown out the rest, the more so the fewer they are.
	if s.tuner.phase != below {
		ceiling = s.hold * max(2*upheaval, math.Sqrt(loans)/2)
	}
	s.sample.ceiling = ceiling
}

// tune ends a slot.
func (s *Search) tune(now time.Duration) {
	t, m, was := &s.tuner, &s.sample, s.centre
	switch {
	case m.done >= firstLimit && m.bound(-2) > upheaval*s.cost && !m.carried():
		s.hold = m.hold()
		s.startClimb(now, firstLimit)
		return
	case t.phase == above:
		t.above = *m
	case t.phase == below && m.ended > 0:
		s.moveTo(s.centre * t.compare(s.centre, m))
		if !t.above.carried() {
			s.watcher.pause = 0
		}
	}
	if m.done > 0 {
		s.hold += (m.hold() - s.hold) / 3
		t.note(m)
	}
	if m.done > 0 && m.blocked() {
		s.cost += (m.cost() - s.cost) / 3
	}
	s.cost *= max(1, s.centre/was) // what a move itself does is no upheaval
	s.startSlot(now, m.ended)
}
