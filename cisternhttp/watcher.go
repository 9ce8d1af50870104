package cisternhttp

import (
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/callsite"
)

const (
	interval = 5 * time.Second  // between two readings of a pool
	window   = time.Minute      // what the advice is about
	memory   = 15 * time.Minute // what the charts show
)

// A watcher follows one pool, whether or not anybody looks.
type watcher struct {
	pool  Source
	id    int    // counts the pools of a Page, and is never reused
	label string // the name, made unique

	mu      sync.Mutex
	timer   *time.Timer // nil once stopped
	past    snapshots
	history history
	episode episode
	keys    *keys // nil unless the pool is keyed
}

func watch(pool Source) *watcher {
	w := &watcher{pool: pool, keys: keysOf(pool)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.past.add(w.snapshotLocked())
	if w.keys != nil {
		w.keys.read(w.past.latest().at)
	}
	// The timer holds the watcher weakly, so it does not keep a forgotten page alive.
	ref := weak.Make(w)
	w.timer = time.AfterFunc(interval, func() {
		if w := ref.Value(); w != nil {
			w.tick()
		}
	})
	return w
}

func (w *watcher) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}

func (w *watcher) tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	v, loans := w.examineLocked()
	w.history.add(newPoint(w.past.latest(), &v, loans))
	w.past.add(v.now)
	w.timer.Reset(interval)
}

func (w *watcher) snapshotLocked() *snapshot { return &snapshot{w.pool.Stats(), time.Now()} }

// examineLocked judges the pool as it is now, and notes whether it is in trouble.
func (w *watcher) examineLocked() (verdict, []cistern.Loan) {
	now, loans := w.snapshotLocked(), w.pool.Loans()
	v := judge(w.past, now, loans)
	if w.keys != nil {
		v.includeKeys(w.keys.read(now.at))
	}
	w.episode.note(&v, loans)
	return v, loans
}

func (w *watcher) report() *report {
	w.mu.Lock()
	v, loans := w.examineLocked()
	r := &report{ID: w.id, Label: w.label, verdict: v, Episode: w.episode, history: slices.Clone(w.history)}
	w.mu.Unlock()
	r.Sites = callsite.Group(loans)
	return r
}
