package stock

import (
	"slices"
	"time"

	"github.com/cistern/cistern/internal/clock"
)

// MayRotate reports whether the resting items may circulate now. In rotation they
// must all do so or none, or the others would miss their turns. After a Recall they
// take one turn under the lock first, which keeps frequent recalls cheap.
func (s *Stock[V, T]) MayRotate() bool {
	return s.due.Len()+s.checkList.Len() == 0 && (s.circulation.Len() > 0 || s.loans-s.recalledAt >= int64(s.Resting()))
}

// Reserve makes a claim in rotation fail if it would leave fewer than n items idle.
func (s *Stock[V, T]) Reserve(n int) { s.reserve.Store(int64(n)) }

// needs remembers how many items were needed at once. Outside rotation, each
// further item that is needed comes through Lend, as a claim finds none.
type needs struct {
	latest int    // since the last call of Needed
	peaks  []peak // in order of time, each lower than the one before
}

type peak struct {
	at    clock.Instant
	items int
}

// noteNeed notes that n items are needed now.
func (s *Stock[V, T]) noteNeed(n int) {
	if n > s.need.latest {
		s.need.latest = n
	}
}

// Needed returns the most items that were needed at once in the last period. It
// follows a Recall.
func (s *Stock[V, T]) Needed(now clock.Instant, period time.Duration) int {
	n := &s.need
	n.peaks = slices.DeleteFunc(n.peaks, func(p peak) bool { return p.items <= n.latest || now-p.at >= period })
	n.peaks = append(n.peaks, peak{now, n.latest})
	n.latest = s.lent.Len()
	return n.peaks[0].items
}
