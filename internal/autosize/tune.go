package autosize

import (
	"cmp"
	"math"
	"time"
)

// Time is cut into slots by the wall clock, and four slots make a cycle.
type phase int

const (
	above   phase = iota // the limit is above its centre
	below                // it is below
	ending               // it is at the centre, and the loans of those two slots end
	resting              // it is at the centre, which may just have moved
	cycle   = 4
)

const (
	// A slot lasts shortestSlot times a power of four, so that pools agree on it,
	// and for at least so many holds and so many reaches.
	shortestSlot           = 250 * time.Millisecond
	slotHolds, slotReaches = 3, 2

	// At ten loans, the limit rises if 1% more get at least this percentage more work done.
	// It takes twice that at a hundred, which helps to even out the shares of pools.
	worthwhile = 0.09

	// The logarithm of the most that one comparison moves the centre.
	firstStride, shortestStride, longestStride = 0.3, 0.1, 0.8

	// The factor by which the centre moves when the probes cannot be compared.
	nudge = 1.3

	// A cost of this many times the known one starts a new climb.
	upheaval = 3
)

// A tuner moves a limit by comparing the work done just above and just below it.
type tuner struct {
	phase  phase
	length time.Duration // of a slot
	wokeAt time.Duration // when the pool was last used after a quiet slot
	probes [2]probe      // this cycle's slots above and below the centre

	reach  float64 // the [loans.reach] of recent slots
	rested float64 // the cost of the last resting slot
	jitter float64 // the variance of the logarithm of the ratio of two costs at one centre

	pull   float64 // the last comparison's verdict, from -1 for down to 1 for up
	stride float64
}

// A probe is a sample of the loans whose midpoints lie in one slot, whenever they end.
// Those that end in it have spent much of their time under another limit.
type probe struct {
	sample
	until time.Duration
}

func (t *tuner) ended(now, held time.Duration, ok bool) {
	if held > 2*t.length {
		return // only the first probe would have the time to see it end
	}
	for i := range t.probes {
		if p, middle := &t.probes[i], now-held/2; p.from <= middle && middle < p.until {
			p.add(held, ok)
		}
	}
}

// boldness widens probes and strides, by 1 to 2 times. Long slots are few, so each has to do more.
func (t *tuner) boldness() float64 {
	return max(1, min(2, math.Pow(float64(t.length)/float64(shortestSlot), 0.25)))
}

// limit probes relatively further around a small centre. Among pools that share a
// backend, a small one then sees more gain than a large one, and their shares even out.
func (t *tuner) limit(centre float64) float64 {
	if t.phase > below {
		return centre
	}
	width := math.Pow(1.06+0.3/math.Sqrt(centre), t.boldness())
	if t.phase == above {
		return max(centre*width, math.Floor(centre)+1)
	}
	return max(1, min(centre/width, math.Floor(centre)))
}

// next moves on to the slot that the wall clock is in, and returns what is left of it.
func (t *tuner) next(wall time.Time, hold float64) time.Duration {
	if t.phase >= ending {
		for t.length = shortestSlot; t.length < seconds(max(slotHolds*hold, slotReaches*t.reach)); {
			t.length *= 4
		}
	}
	early := t.length / 8 // the two clocks drift, so a slot may end just before the next is due
	at, length := uint64(wall.UnixNano())+uint64(early), uint64(t.length)
	p, left := phase(at/length%cycle), t.length+early-time.Duration(at%length)
	if p == above && left > t.length*3/4 || p == t.phase+1 {
		t.phase = p
	} else {
		t.phase = resting
	}
	return left
}

// note learns how much the backend's speed varies by itself, which the spread of
// holds within one slot does not show.
func (t *tuner) note(m *sample) {
	cost := m.cost()
	t.reach += (m.reach() - t.reach) / 4
	if t.phase == resting {
		t.rested = cost
	} else if t.phase == ending && t.rested > 0 {
		change := math.Log(cost / t.rested)
		t.jitter += (min(change*change, 0.1) - t.jitter) / 4
	}
}

// compare returns the factor by which to move the centre. most is the highest
// centre that the callers could fill.
func (t *tuner) compare(most float64) float64 {
	high, low := &t.probes[above], &t.probes[below]
	switch {
	case !low.blocked():
		return 1
	case high.carried() && high.standing() < 0.8*low.open():
		t.pull = 0
		return nudge // the backend keeps up with a load that comes in bunches, so make room for them
	case high.done == 0 || low.done == 0:
		return math.Pow(nudge, float64(cmp.Compare(high.done, low.done)))
	}
	span := math.Log(high.open() / low.open())
	if math.IsNaN(span) || math.IsInf(span, 0) || span < 0.02 {
		return 1
	}
	gain := 1 - math.Log(high.cost()/low.cost())/span
	// Loans that straddle two slots make them look alike, which passes for a gain.
	gain -= worthwhile*math.Log10(high.open()) + 0.3*high.reach()/t.length.Seconds()
	noise := max(t.jitter, high.noise()+low.noise()) / (span * span)
	pull := max(-1, min(1, gain/math.Sqrt(0.1+noise))) / math.Sqrt(1+noise)
	t.follow(pull)
	if high.carried() && pull > 0.6 {
		return math.Exp(t.stride * pull)
	}
	// A limit above the number of callers is never tested again, so that takes a clear verdict.
	return min(math.Exp(t.stride*pull), most)
}

// follow lengthens the stride while verdicts are clear and agree. After a turn it
// shortens it, and not to lengthen it again at once, or the centre would swing for ever.
func (t *tuner) follow(pull float64) {
	if agreement := pull * t.pull; agreement >= 0 {
		t.pull, t.stride = pull, t.stride*(0.85+1.45*agreement)
	} else {
		t.pull, t.stride = pull*(1+agreement), t.stride*(0.85+0.45*agreement)
	}
	t.stride = max(shortestStride*t.boldness(), min(t.stride, longestStride))
}

// startTuning takes m as a sample of what to expect at the centre.
func (s *Search) startTuning(now time.Duration, centre float64, m sample) {
	s.stage, s.cost, s.hold, s.since = tuning, m.cost(), m.hold(), now
	s.tuner = tuner{phase: resting, stride: firstStride, reach: min(m.reach(), 2*m.hold())}
	s.moveTo(centre)
	s.startSlot(now, m.ended)
}

func (s *Search) moveTo(centre float64) { s.centre = max(1, min(centre, float64(s.maxSize))) }

// startSlot leaves the start of a slot out of its sample, for the loans of the slot
// before to end and for other pools' clocks to catch up.
func (s *Search) startSlot(now time.Duration, loans float64) {
	t := &s.tuner
	left := t.next(s.wall(), s.hold)
	s.sample, s.until = newSample(now+left/5), now+left
	s.sample.ceiling = ceiling(s.hold, loans)
	if t.phase == below {
		s.sample.ceiling = t.probes[above].ceiling
	}
	if t.phase <= below {
		t.probes[t.phase] = probe{s.sample, s.until}
	}
}

// tune ends a slot.
func (s *Search) tune(now time.Duration) {
	t, m, was, demand := &s.tuner, &s.sample, s.centre, s.open+s.waiting
	if m.done >= fewestLoans && m.bound(-2) > upheaval*s.cost && !m.carried() {
		s.climbAgain(now, lowestStart)
		return
	}
	if m.done > 0 {
		s.hold += (m.hold() - s.hold) / 2
		t.note(m)
	}
	if m.done > 0 && m.blocked() && !s.stall.lasts() {
		s.cost += (min(m.cost(), 2*s.cost) - s.cost) / 3
	}
	switch {
	case now > s.until+t.length:
		// The pool fell quiet, so the backend keeps up, and no cycle would ever be complete.
		if s.blockedAt > t.wokeAt {
			s.moveTo(s.centre * nudge)
		}
		t.phase, t.wokeAt = resting, now
	case t.phase <= below:
		t.probes[t.phase].usage = m.usage
	case t.phase == ending:
		s.moveTo(s.centre * t.compare(max(1, float64(demand+t.probes[below].left)/s.centre)))
		s.cost *= max(1, s.centre/was) // what a move itself does is no upheaval
		if high := &t.probes[above]; !high.carried() {
			s.watcher.pause = 0
		} else if high.done > 0 && t.probes[below].blocked() {
			s.cost = high.bound(1) // this load has been put to the test
		}
	}
	s.startSlot(now, m.ended)
}
