package cisternhttp

import (
	"sync"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/sizing"
)

// A watcher keeps a pool's recent snapshots, so that a report can tell what is
// happening now from what has happened since the start.
type watcher struct {
	pool  Source
	first *snapshot

	mu     sync.Mutex
	recent []*snapshot // oldest first, and never empty
}

type snapshot struct {
	cistern.Stats
	at time.Time
}

const (
	window  = time.Minute
	spacing = 2 * time.Second
)

func newWatcher(pool Source) *watcher {
	first := &snapshot{pool.Stats(), time.Now()}
	return &watcher{pool: pool, first: first, recent: []*snapshot{first}}
}

// snap takes a snapshot, and returns it with the one to compare it with.
func (w *watcher) snap() (before, now *snapshot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now = &snapshot{w.pool.Stats(), time.Now()}
	for len(w.recent) > 1 && now.at.Sub(w.recent[0].at) > window && now.at.Sub(w.recent[1].at) >= spacing {
		w.recent = w.recent[1:]
	}
	if now.at.Sub(w.recent[len(w.recent)-1].at) >= spacing {
		w.recent = append(w.recent, now)
	}
	return w.recent[0], now
}

func (w *watcher) report() *report {
	before, now := w.snap()
	loans := w.pool.Loans()
	advice := sizing.Advise(before.Stats, now.Stats, now.at.Sub(before.at), loans)
	// A quiet pool gets a longer look, but one that has stalled is not judged by better days.
	if advice.Diagnosis == sizing.TooLittleData && now.Exhausted == before.Exhausted {
		before = w.first
		advice = sizing.Advise(before.Stats, now.Stats, now.at.Sub(before.at), loans)
	}
	return newReport(before, now, loans, advice)
}
