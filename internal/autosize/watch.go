package autosize

import "time"

const (
	// The search looks at the pool this many holds apart, and shortestSlot at least.
	watchHolds = 4
	// The known cost follows only samples of at least this many loans.
	enoughLoans = 16

	firstPause   = 2 * time.Second
	longestPause = time.Minute
)

// A watcher spaces out the climbs that come to nothing, as each makes callers wait.
type watcher struct {
	pause  time.Duration // after the next lifting of the limit; 0 once tuning has met a queue
	resume time.Duration // no climb starts before this
}

// lift takes the limit away.
func (s *Search) lift(now time.Duration) {
	w := &s.watcher
	w.resume, w.pause = now+w.pause, min(max(firstPause, 4*w.pause), longestPause)
	s.stage = watching
	s.startWatch(now)
}

func (s *Search) startWatch(now time.Duration) {
	s.sample, s.until = newSample(now), now+s.holds(watchHolds, shortestSlot)
}

// watch starts a climb if more loans were open, nearly all the time, than the same
// work took at the known cost. So a load that only comes in bunches is left alone.
func (s *Search) watch(now time.Duration) {
	m := &s.sample
	if m.ended < firstLimit && s.open > 2 {
		return
	}
	needed := m.open() * s.cost / m.bound(-2)
	crowded := m.standing() > max(2, congested*needed)
	if m.done > 0 {
		s.hold = m.hold()
	}
	switch {
	case crowded && s.longByNature(needed):
		s.cost = m.bound(1)
	case crowded && now >= s.watcher.resume:
		s.blockedAt = now
		s.startClimb(now, needed)
		return
	case m.done >= enoughLoans && (m.open() < 2 || m.bound(2) < s.cost/2):
		s.cost = m.bound(1)
	}
	s.startWatch(now)
}

// longByNature reports whether loans are too long to put to the test, and slower
// than they would be even if the work done fell in step with each loan too many.
func (s *Search) longByNature(needed float64) bool {
	return s.sample.hold() > longestBlock.Seconds() && needed < s.centre*s.centre/s.sample.open()/2
}
