package cistern

import (
	"sync/atomic"
	"time"
)

// An instant is a reading of the monotonic clock, counted from the pool's
// creation. Zero is a real instant, and Never is the one that does not come.
type instant = time.Duration

func (p *Pool[T]) now() instant { return time.Since(p.born) }

// add returns t + d, or Never where that would overflow.
func add(t instant, d time.Duration) instant {
	if d > 0 && t > Never-d {
		return Never
	}
	return t + d
}

// typical is a moving average of durations, 0 before the first. Concurrent
// updates may lose one another, which an estimate can afford.
type typical struct{ mean atomic.Int64 }

func (t *typical) get() time.Duration { return time.Duration(t.mean.Load()) }

func (t *typical) observe(d time.Duration) {
	if mean := t.get(); mean != 0 {
		d = mean + (d-mean)/8
	}
	t.mean.Store(int64(d))
}
