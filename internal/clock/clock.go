// Package clock has the engine's notion of time, and its estimates of durations.
package clock

import (
	"math"
	"sync/atomic"
	"time"
)

// An Instant is a reading of a Clock. Zero is a real instant.
type Instant = time.Duration

// Never is the instant that does not come.
const Never Instant = math.MaxInt64

// A Clock counts monotonic time from its start.
type Clock struct{ start time.Time }

// Start returns a clock that reads zero now.
func Start() Clock { return Clock{time.Now()} }

// Now reads the clock.
func (c *Clock) Now() Instant { return time.Since(c.start) }

// Time converts an instant to a time.
func (c *Clock) Time(at Instant) time.Time { return c.start.Add(at) }

// Instant converts a time to an instant. The zero time is Never.
func (c *Clock) Instant(t time.Time) Instant {
	if t.IsZero() {
		return Never
	}
	return t.Sub(c.start)
}

// Add returns t + d, or Never where that would overflow.
func Add(t Instant, d time.Duration) Instant {
	if d > 0 && t > Never-d {
		return Never
	}
	return t + d
}

// Times returns n × d, or Never where that would overflow.
func Times(n int, d time.Duration) time.Duration {
	if d > Never/time.Duration(n) {
		return Never
	}
	return time.Duration(n) * d
}

// An Atomic is an instant or a duration that goroutines share without a lock.
type Atomic struct{ ns atomic.Int64 }

// Load returns the value.
func (a *Atomic) Load() time.Duration { return time.Duration(a.ns.Load()) }

// Store sets the value.
func (a *Atomic) Store(d time.Duration) { a.ns.Store(int64(d)) }

// Advance raises the value to d if that is at least step later. It reports false if
// another goroutine changed the value meanwhile.
func (a *Atomic) Advance(d, step time.Duration) bool {
	old := a.ns.Load()
	return int64(d)-old < int64(step) || a.ns.CompareAndSwap(old, int64(d))
}

// A Mean is a moving average of durations, and 0 before the first. Concurrent
// updates may overwrite one another, which an estimate can afford.
type Mean struct{ value Atomic }

// Get returns the average.
func (m *Mean) Get() time.Duration { return m.value.Load() }

// Observe takes in one duration.
func (m *Mean) Observe(d time.Duration) {
	switch mean := m.Get(); {
	case mean == 0:
		m.value.Store(d)
	case max(d-mean, mean-d) > mean/32: // a smaller change is not worth a write
		m.value.Store(mean + (d-mean)/8)
	}
}

// A Typical is a Mean that one very long duration hardly moves, and that soon
// recovers if the first was very long.
type Typical struct{ Mean }

// Observe takes in one duration.
func (t *Typical) Observe(d time.Duration) {
	switch mean := t.Get(); {
	case mean == 0:
		t.value.Store(d)
	case d < mean/64:
		t.value.Store(mean / 2)
	default:
		t.Mean.Observe(min(d, Add(Times(4, mean), time.Microsecond)))
	}
}
