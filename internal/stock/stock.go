// Package stock keeps track of a pool's idle and lent resources.
//
// Resources in current use circulate: callers receive their tokens from one buffered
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
type Stock[V, T any] struct {
	// These are read without the lock.
	clock      clock.Clock
	precision  time.Duration                  // of the recorded start of a lock-free loan
	rotate     bool                           // lend the items in turn
	open       atomic.Pointer[chan *Token[T]] // channel while anything circulates, or else nil
	only       atomic.Pointer[Token[T]]       // the token, while just one circulates
	shortcut   sync.Pool                      // the tokens that each processor returned last
	reserve    atomic.Int64                   // in rotation, how many idle items a claim must leave
	fewestIdle atomic.Int64                   // in rotation, since the last Recall

	channel     *chan *Token[T]
	circulation list.List[*Item[V, T]] // idle or lent
	ready       heap.Heap[*Item[V, T]] // resting, and not known to need a check
	due         heap.Heap[*Item[V, T]] // resting, and in need of a check before a loan
	checkList   list.List[*Item[V, T]] // resting, and to be checked in the background
	idleSince   clock.Instant          // no item has been idle for longer
	need        needs

	// A hand-over writes these. They come last, to share a cache line with the pool's lock.
	lent       loanList[V, T]
	loans      int64 // ever made, but for those of circulating items
	recalledAt int64 // loans, at the latest Recall
}

// Init readies an empty stock. Unless it is to be exact, an item that is lent again
// within a millisecond keeps the time of its earlier loan, but for NoteLent. That
// saves a write, which costs a tenth of a loan.
func (s *Stock[V, T]) Init(c clock.Clock, rotate, exact bool) {
	if s.precision = time.Millisecond; exact {
		s.precision = 1
	}
	s.clock, s.rotate, s.idleSince = c, rotate, clock.Never
	s.fewestIdle.Store(math.MaxInt64)
}

// Len returns the number of items, idle or lent.
func (s *Stock[V, T]) Len() int { return s.Resting() + s.lent.Len() + s.circulation.Len() }

// Resting returns the number of idle items that do not circulate.
func (s *Stock[V, T]) Resting() int { return s.ready.Len() + s.due.Len() }

// Lent returns the number of lent items that do not circulate.
func (s *Stock[V, T]) Lent() int { return s.lent.Len() }

// Spare returns the number of idle items that claims cannot use up unseen.
func (s *Stock[V, T]) Spare() int {
	if channel := s.open.Load(); channel != nil && s.rotate {
		return s.Resting() + min(len(*channel), int(s.reserve.Load()))
	}
	return s.Resting()
}

// Rest takes in an idle item.
func (s *Stock[V, T]) Rest(it *Item[V, T]) {
	s.idleSince = min(s.idleSince, it.usedAt)
	s.rank(&s.ready, it)
}

// MarkDue sets a resting item aside as needing a check before its next loan.
func (s *Stock[V, T]) MarkDue(it *Item[V, T]) { s.rank(&s.due, it) }

func (s *Stock[V, T]) rank(h *heap.Heap[*Item[V, T]], it *Item[V, T]) {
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
func (s *Stock[V, T]) FirstReady() *Item[V, T] { return first(&s.ready) }

// FirstDue returns the next in line of the items marked as due, or nil.
func (s *Stock[V, T]) FirstDue() *Item[V, T] { return first(&s.due) }

func first[V, T any](h *heap.Heap[*Item[V, T]]) *Item[V, T] {
	if n := h.First(); n != nil {
		return n.Value
	}
	return nil
}

// Remove takes out a resting item, or a lent one that does not circulate.
func (s *Stock[V, T]) Remove(it *Item[V, T]) {
	it.rank.Remove()
	it.node.Unlink()
}

// Idle recalls the circulating items, and returns the idle ones in no particular order.
func (s *Stock[V, T]) Idle(now clock.Instant) []*Item[V, T] {
	s.Recall(now)
	items := make([]*Item[V, T], 0, s.Resting())
	s.eachResting(func(it *Item[V, T]) { items = append(items, it) })
	return items
}

func (s *Stock[V, T]) eachResting(fn func(*Item[V, T])) {
	for it := range s.ready.All {
		fn(it)
	}
	for it := range s.due.All {
		fn(it)
	}
}

// IdleSince returns an instant before which no item became idle, at little cost.
// It is Never if none can be idle.
func (s *Stock[V, T]) IdleSince() clock.Instant {
	if s.Resting()+s.circulation.Len() == 0 {
		s.idleSince = clock.Never
	}
	return s.idleSince
}

// LongestIdle recalls the circulating items, and returns the one that has been
// idle longest among those that pass the filter, or nil.
func (s *Stock[V, T]) LongestIdle(now clock.Instant, filter func(V) bool) (found *Item[V, T]) {
	s.Recall(now)
	s.idleSince = clock.Never
	s.eachResting(func(it *Item[V, T]) {
		s.idleSince = min(s.idleSince, it.usedAt)
		if (found == nil || it.usedAt < found.usedAt) && filter(it.Value) {
			found = it
		}
	})
	return found
}

// ListForCheck adds a resting item to the check list. It leaves the list if it is
// lent or removed first.
func (s *Stock[V, T]) ListForCheck(it *Item[V, T]) {
	if !it.node.Linked() {
		s.checkList.Push(&it.node)
	}
}

// FirstToCheck returns the first item of the check list, or nil.
func (s *Stock[V, T]) FirstToCheck() *Item[V, T] {
	if n := s.checkList.Front(); n != nil {
		return n.Value
	}
	return nil
}

// Lend opens a loan of an item that is not in the stock.
func (s *Stock[V, T]) Lend(it *Item[V, T], now clock.Instant) loanstate.Loan {
	s.loans++
	it.loans++
	it.usedAt = now
	it.State.Lend(it.loans)
	s.lent.add(it)
	s.noteNeed(s.lent.Len())
	return it.loans
}

// EndLoan takes out a lent item whose loan is ending.
func (s *Stock[V, T]) EndLoan(it *Item[V, T], now clock.Instant) {
	if it.node.In(&s.circulation) {
		s.withdraw(it, now)
	}
	it.node.Unlink()
	it.usedAt = now
}
