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
	// Loans that seem long by nature are put to the test only after this many holds.
	mostDoubts = 200

	firstPause   = 2 * time.Second
	longestPause = time.Minute
)

// A watcher decides when to climb again. It spaces out the climbs that come to
// nothing, as each makes callers wait.
type watcher struct {
	knee   float64       // the limit that was lifted, if it was a tuned one
	pause  time.Duration // after the next lifting of the limit; 0 once tuning has met a queue
	resume time.Duration // no climb starts before this
	doubts float64       // for how many holds loans have seemed long by nature
}

// lift takes the limit away.
func (s *Search) lift(now time.Duration) {
	w := &s.watcher
	w.resume, w.pause = now+w.pause, min(max(firstPause, 4*w.pause), longestPause)
	w.knee = math.Inf(1)
	if s.stage == tuning {
		w.knee = s.centre
	}
	s.stage = watching
	s.startWatch(now)
}

func (s *Search) startWatch(now time.Duration) {
	s.sample, s.until = newSample(now), now+min(s.holds(watchHolds, shortestSlot), longestWatch)
}

// watch starts a climb if more loans were open, nearly all the time, than the same
// work took at the known cost. So a load that only comes in bunches is left alone.
func (s *Search) watch(now time.Duration) {
	w, m := &s.watcher, &s.sample
	if m.ended < firstLimit && s.open > 2 {
		return
	}
	needed := m.open() * s.cost / m.bound(-2)
	crowded := m.standing() > max(2, congested*needed)
	if m.done > 0 {
		s.hold = m.hold()
	}
	if w.doubts += m.ended / max(1, m.open()); !crowded || !s.longByNature(needed) {
		w.doubts = 0
	}
	switch {
	case w.doubts > 0 && s.cost == 0:
		s.cost = m.bound(1)
	case crowded && now >= w.resume && (w.doubts == 0 || w.doubts > mostDoubts):
		s.blockedAt, w.doubts = now, 0
		s.startClimb(now, min(needed, w.knee))
		return
	case m.done >= enoughLoans && (m.open() < 2 || m.bound(2) < s.cost/2):
		s.cost = m.bound(1)
	}
	s.startWatch(now)
}

// longByNature reports whether loans take so long that a climb would keep callers
// waiting, and longer than even a thrashing backend would explain.
func (s *Search) longByNature(needed float64) bool {
	return s.sample.hold() > longestBlock.Seconds() && needed < s.centre*s.centre/s.sample.open()/2
}
