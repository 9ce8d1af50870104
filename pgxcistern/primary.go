package pgxcistern

import (
	"sync"
	"time"
)

const (
	// stopgapLifetime is how long a read-only connection lasts while the pool is
	// looking for a primary, and so how soon the pool follows a name that has moved.
	stopgapLifetime = time.Second

	// searchTime is how long the pool goes on looking after a refused write.
	searchTime = time.Minute

	// firstDoubt is how old a connection must be before a refused write replaces it,
	// in a pool that has never been able to write. It doubles each time.
	firstDoubt = 5 * time.Second
)

// primary decides what to do when a read-only server refuses a write.
//
// A pool that could once write has lost its primary. It replaces its connections,
// and keeps doing so while they turn out read-only, as the name may not have moved
// yet. A pool that never could is probably meant for a replica. But it may have
// started during a failover, so it looks again at ever longer intervals.
type primary struct {
	mu         sync.Mutex
	couldWrite bool
	searchEnds time.Time
	replacedAt time.Time
	doubts     int
}

// connected takes in a new connection, and reports whether it is only a stopgap.
func (p *primary) connected(readOnly bool, now time.Time) (stopgap bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.couldWrite = p.couldWrite || !readOnly
	return readOnly && now.Before(p.searchEnds)
}

// refused takes in a write that was refused on a connection made at born, and
// reports whether to replace every connection.
func (p *primary) refused(born time.Time, stopgap bool, now time.Time) (replace bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.couldWrite {
		p.searchEnds = now.Add(searchTime)
	}
	if stopgap || born.Before(p.replacedAt) { // it is on its way out already
		return false
	}
	if !p.couldWrite {
		if now.Sub(born) < firstDoubt<<p.doubts {
			return false
		}
		p.doubts++
	}
	p.replacedAt = now
	return true
}
