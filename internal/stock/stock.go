// Package stock keeps track of a pool's idle and lent resources.
//
// Resources in current use circulate: callers receive them from one buffered
// channel and send them back, without the pool's lock. The other idle resources
// rest, ranked by their last use, so that traffic keeps to as few as it needs.
//
// Except where their comments say otherwise, the methods need the pool's lock.
package stock

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/heap"
	"github.com/cistern/cistern/internal/list"
	"github.com/cistern/cistern/internal/loanstate"
)

// A Stock holds the items that no factory call is working on.
type Stock[V any] struct {
	// These are read without the lock.
	clock      clock.Clock
	precision  time.Duration                 // of the recorded start of a lock-free loan
	rotate     bool                          // lend the items in turn
	open       atomic.Pointer[chan *Item[V]] // channel while anything circulates, or else nil
	only       atomic.Pointer[Item[V]]       // the item, while just one circulates
	shortcut   sync.Pool                     // the items that each processor returned last
	reserve    atomic.Int64                  // in rotation, how many idle items a claim must leave
	fewestIdle atomic.Int64                  // in rotation, since the last Recall

	channel     *chan *Item[V]
	circulation list.List[*Item[V]] // idle or lent
	ready       heap.Heap[*Item[V]] // resting, and not known to need a check
	due         heap.Heap[*Item[V]] // resting, and in need of a check before a loan
	checkList   list.List[*Item[V]] // resting, and to be checked in the background
	idleSince   clock.Instant       // no item has been idle for longer
	need        needs

	// A hand-over writes these. They come last, to share a cache line with the pool's lock.
	lent       loanList[V]
	loans      int64 // ever made, but for those of circulating items
	recalledAt int64 // loans, at the latest Recall
}

// Init readies an empty stock. Unless it is to be exact, an item that is lent again
// within a millisecond keeps the time of its earlier loan, but for NoteLent. That
// saves a write, which costs a tenth of a loan.
func (s *Stock[V]) Init(c clock.Clock, rotate, exact bool) {
	if s.precision = time.Millisecond; exact {
		s.precision = 1
	}
	s.clock, s.rotate, s.idleSince = c, rotate, clock.Never
	s.fewestIdle.Store(math.MaxInt64)
}

// Len returns the number of items, idle or lent.
func (s *Stock[V]) Len() int { return s.Resting() + s.lent.Len() + s.circulation.Len() }

// Resting returns the number of idle items that do not circulate.
func (s *Stock[V]) Resting() int { return s.ready.Len() + s.due.Len() }

// Lent returns the number of lent items that do not circulate.
func (s *Stock[V]) Lent() int { return s.lent.Len() }

// Spare returns the number of idle items that claims cannot use up unseen.
func (s *Stock[V]) Spare() int {
	if channel := s.open.Load(); channel != nil && s.rotate {
		return s.Resting() + min(len(*channel), int(s.reserve.Load()))
	}
	return s.Resting()
}

// Rest takes in an idle item.
func (s *Stock[V]) Rest(it *Item[V]) {
	s.idleSince = min(s.idleSince, it.usedAt)
	s.rank(&s.ready, it)
}

// MarkDue sets a resting item aside as needing a check before its next loan.
func (s *Stock[V]) MarkDue(it *Item[V]) { s.rank(&s.due, it) }

func (s *Stock[V]) rank(h *heap.Heap[*Item[V]], it *Item[V]) {
	switch {
	case s.rotate:
		h.Push(&it.rank, it.usedAt)
	case it.useUp:
		h.PushAhead(&it.rank, -clock.Never)
	default:
		h.PushAhead(&it.rank, -it.usedAt)
	}
}

// FirstReady returns the next in line of the resting items not marked as due, or nil.
func (s *Stock[V]) FirstReady() *Item[V] { return first(&s.ready) }

// FirstDue returns the next in line of the items marked as due, or nil.
func (s *Stock[V]) FirstDue() *Item[V] { return first(&s.due) }

func first[V any](h *heap.Heap[*Item[V]]) *Item[V] {
	if n := h.First(); n != nil {
		return n.Value
	}
	return nil
}

// Remove takes out a resting item, or a lent one that does not circulate.
func (s *Stock[V]) Remove(it *Item[V]) {
	it.rank.Remove()
	it.node.Unlink()
}

// Idle recalls the circulating items, and returns the idle ones in no particular order.
func (s *Stock[V]) Idle(now clock.Instant) []*Item[V] {
	s.Recall(now)
	items := make([]*Item[V], 0, s.Resting())
	s.eachResting(func(it *Item[V]) { items = append(items, it) })
	return items
}

func (s *Stock[V]) eachResting(fn func(*Item[V])) {
	for it := range s.ready.All {
		fn(it)
	}
	for it := range s.due.All {
		fn(it)
	}
}

// IdleSince returns an instant before which no item became idle, at little cost.
// It is Never if none can be idle.
func (s *Stock[V]) IdleSince() clock.Instant {
	if s.Resting()+s.circulation.Len() == 0 {
		s.idleSince = clock.Never
	}
	return s.idleSince
}

// LongestIdle recalls the circulating items, and returns the one that has been
// idle longest among those that pass the filter, or nil.
func (s *Stock[V]) LongestIdle(now clock.Instant, filter func(V) bool) (found *Item[V]) {
	s.Recall(now)
	s.idleSince = clock.Never
	s.eachResting(func(it *Item[V]) {
		s.idleSince = min(s.idleSince, it.usedAt)
		if (found == nil || it.usedAt < found.usedAt) && filter(it.Value) {
			found = it
		}
	})
	return found
}

// ListForCheck adds a resting item to the check list. It leaves the list if it is
// lent or removed first.
func (s *Stock[V]) ListForCheck(it *Item[V]) {
	if !it.node.Linked() {
		s.checkList.Push(&it.node)
	}
}

// FirstToCheck returns the first item of the check list, or nil.
func (s *Stock[V]) FirstToCheck() *Item[V] {
	if n := s.checkList.Front(); n != nil {
		return n.Value
	}
	return nil
}

// Lend opens a loan of an item that is not in the stock.
func (s *Stock[V]) Lend(it *Item[V], now clock.Instant) loanstate.Loan {
	s.loans++
	it.loans++
	it.usedAt = now
	it.State.Lend(it.loans)
	s.lent.add(it)
	s.noteNeed(s.lent.Len())
	return it.loans
}

// EndLoan takes out a lent item whose loan is ending.
func (s *Stock[V]) EndLoan(it *Item[V], now clock.Instant) {
	if it.node.In(&s.circulation) {
		s.withdraw(it, now)
	}
	it.node.Unlink()
	it.usedAt = now
}
