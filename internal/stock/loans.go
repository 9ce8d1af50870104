package stock

import (
	"cmp"
	"slices"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/list"
	"github.com/cistern/cistern/internal/loanstate"
)

// A Loan is an open loan.
type Loan[V any] struct {
	Value  V
	Number loanstate.Loan
	Began  clock.Instant
}

// Count returns the number of open loans, and of all loans ever made. It changes nothing.
func (s *Stock[V, T]) Count() (open int, ever int64) {
	open, ever = s.lent.Len(), s.loans
	for it := range s.circulation.All {
		state := it.State.Load()
		ever += int64(state.Loan() - it.loans)
		if state.Lent() {
			open++
		}
	}
	return open, ever
}

// EachLoan calls fn with each open loan, in no particular order. It changes nothing.
func (s *Stock[V, T]) EachLoan(now clock.Instant, fn func(Loan[V])) {
	for it := range s.lent.All {
		fn(Loan[V]{it.Value, it.loans, it.usedAt})
	}
	for it := range s.circulation.All {
		if state := it.State.Load(); state.Lent() {
			fn(Loan[V]{it.Value, state.Loan(), it.movedAt(state, now)})
		}
	}
}

// OldestLoans yields the loans of the items that do not circulate, oldest first.
// The loop may remove the item that it is at.
func (s *Stock[V, T]) OldestLoans(yield func(Loan[V]) bool) {
	s.lent.sort()
	for it := range s.lent.All {
		if !yield(Loan[V]{it.Value, it.loans, it.usedAt}) {
			return
		}
	}
}

// A loanList holds lent items. Errors come in floods and each names the oldest
// loans, so the list is kept in order at little cost: items mostly join in order,
// and only the part behind one that did not is ever sorted.
type loanList[V, T any] struct {
	list.List[*Item[V, T]]
	unsorted     bool
	unsortedFrom clock.Instant // every loan that began earlier is in its place
}

func (l *loanList[V, T]) add(it *Item[V, T]) {
	if last := l.Back(); last != nil && it.usedAt < last.Value.usedAt && (!l.unsorted || it.usedAt < l.unsortedFrom) {
		l.unsorted, l.unsortedFrom = true, it.usedAt
	}
	l.Push(&it.node)
}

func (l *loanList[V, T]) sort() {
	if !l.unsorted {
		return
	}
	var tail []*Item[V, T]
	for n := l.Back(); n != nil && n.Value.usedAt >= l.unsortedFrom; n = l.Back() {
		n.Unlink()
		tail = append(tail, n.Value)
	}
	slices.SortFunc(tail, func(a, b *Item[V, T]) int { return cmp.Compare(a.usedAt, b.usedAt) })
	for _, it := range tail {
		l.Push(&it.node)
	}
	l.unsorted = false
}
