package stock

import (
	"sync/atomic"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/heap"
	"github.com/cistern/cistern/internal/list"
	"github.com/cistern/cistern/internal/loanstate"
)

// An Item is the stock's record of one resource. It lives inside its Value.
type Item[V, T any] struct {
	*Token[T]
	Value V

	// These date the end of a lock-free loan.
	returnedAt clock.Atomic
	returned   atomic.Uint32 // the low half of the loan's number

	useUp bool // under the lock: see UseUp

	// The rest is guarded by the pool's lock, and out of date while the item circulates.
	node   list.Node[*Item[V, T]] // in circulation, the loans or the check list
	loans  loanstate.Loan
	usedAt clock.Instant
	rank   heap.Node[*Item[V, T]] // while it rests
}

// Init readies the item of a new resource.
func (it *Item[V, T]) Init(v V, tag T, now clock.Instant) {
	it.Token = &Token[T]{Tag: tag}
	it.Value, it.node.Value, it.rank.Value, it.usedAt = v, it, it, now
}

// Loans returns how often the item has been lent.
func (it *Item[V, T]) Loans() loanstate.Loan { return it.loans }

// UsedAt returns when the item's open loan began, or else when it became idle.
func (it *Item[V, T]) UsedAt() clock.Instant { return it.usedAt }

// UseUp has the item lent before others from now on, as its successor is ordered.
func (it *Item[V, T]) UseUp() { it.useUp = true }

// NoteReturn dates the lock-free end of loan l. It is optional, as it takes a
// reading of the clock.
func (it *Item[V, T]) NoteReturn(l loanstate.Loan, at clock.Instant) {
	it.returnedAt.Store(at)
	it.returned.Store(uint32(l))
}

// movedAt returns when a lock-free move led to s. If that is not known it returns now,
// which can make an eviction a little late, but never early.
func (it *Item[V, T]) movedAt(s loanstate.State, now clock.Instant) clock.Instant {
	switch {
	case s.Lent():
		return min(it.lentAt.Load(), now)
	case it.returned.Load() == uint32(s.Loan()):
		return min(it.returnedAt.Load(), now)
	}
	return now
}
