package autosize

import (
	"math"
	"time"
)

const (
	// The search looks at the pool this many holds apart, between shortestSlot and longestWatch.
	watchHolds   = 4
	longestWatch = 2 * time.Second
	// The known cost follows only samples of at least this many loans.
	enoughLoans = 16
	// This many times the loans that the work needs means that they queue in the backend.
	congested = 1.2
	// This many times the usual loans are a surge.
	surge = 2

	// Longer holds are not put down to overload without other evidence.
	longestOverload = 10 * time.Second

	firstPause   = 2 * time.Second
	longestPause = time.Minute
)

// noKnee says that nothing suggests that the backend slows down under load.
const noKnee = math.MaxInt

// A watcher decides when to climb again. It spaces out the climbs that come to
// nothing, as each makes callers wait.
type watcher struct {
	knee      float64       // the load above which the backend may slow down
	usual     float64       // how many loans were open at the most, when they were last quick
	surgeEnds int           // the short loans that have ended since more than usual were open
	pause     time.Duration // after the next lifting of the limit; 0 once tuning has met a queue
	resume    time.Duration // no climb starts before this
}

// longByNature reports whether loans take so long that a climb would keep callers
// waiting, and longer than a thrashing backend would explain.
func (w *watcher) longByNature(hold, open, slowdown float64) bool {
	excess := open / w.knee
	return w.knee > 0 && hold > longestBlock.Seconds() && (slowdown > 2*excess*excess || hold > longestOverload.Seconds())
}

// lift takes the limit away. A knee of 0 says that the backend is probably overloaded.
func (s *Search) lift(now time.Duration, knee float64) {
	w := &s.watcher
	w.knee, w.resume, w.pause = knee, now+w.pause, min(max(firstPause, 4*w.pause), longestPause)
	s.stage, s.crowd, s.stall.toEnd = watching, crowd{}, 0
	s.since, w.usual, w.surgeEnds = now, s.centre, 0
	s.startWatch(now)
}

func (s *Search) startWatch(now time.Duration) {
	s.sample, s.until = newSample(now), now+min(s.holds(watchHolds, shortestSlot), longestWatch)
}

// surges reports whether loans pile up faster than they end. Callers who arrive at their
// own pace would swamp the backend before the sample is complete.
func (s *Search) surges(now time.Duration) bool {
	w, m, open := &s.watcher, &s.sample, float64(s.open)
	usual := w.usual + firstLimit
	if open <= usual {
		w.surgeEnds = 0
	}
	// Long loans pile up too, but then none of them ends.
	return open > surge*usual && w.surgeEnds > 1 && now >= w.resume &&
		s.cost > 0 && m.busy > upheaval*s.cost*(m.ended+open)
}

// watch starts a climb if more loans were open, nearly all the time, than the same
// work took at the known cost. So a load that only comes in bunches is left alone.
func (s *Search) watch(now time.Duration) {
	w, m := &s.watcher, &s.sample
	if m.ended < fewestLoans && s.open > lowestStart {
		return
	}
	if m.ended == 0 {
		s.startWatch(now)
		return
	}
	if m.done > 0 {
		s.hold = m.hold()
	}
	slowdown := m.bound(-2.5) / s.cost
	needed, open := m.open()/slowdown, m.standing()
	if slowdown > upheaval {
		open = min(m.open(), float64(s.open)) // there is no time to see whether they stay
	}
	if m.cost() <= surge*s.cost {
		w.usual = min(m.open()+m.swing(), w.usual+firstLimit)
	}
	// Callers who wait for MaxSize lose little by a climb, even if loans are long by nature.
	full := s.open >= s.maxSize && s.cost > 0 && w.pause < longestPause
	switch {
	case m.done >= enoughLoans && (m.open() < lowestStart || s.cost == 0 && w.pause > firstPause):
		s.cost = m.bound(1) // no climb would find a lower one
	case m.done >= enoughLoans && m.bound(2) < s.cost/2:
		s.cost, w.pause = 0, firstPause // this is other work, which gets one climb
	case open > max(lowestStart, congested*needed) && now >= w.resume && (full || !w.longByNature(s.hold, m.open(), slowdown)):
		s.climbAgain(now, min(w.usual, needed))
		return
	}
	s.startWatch(now)
}
