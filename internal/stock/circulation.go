package stock

import (
	"math"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/loanstate"
)

// Claim borrows a circulating item, or returns nil. It needs no lock.
//
// It tries a shortcut to an item that was used lately, and then the channel. Both only
// hold references: the swap decides, and an item whose reference is lost stays in the
// circulation list, where the next Recall finds it.
func (s *Stock[V]) Claim() (it *Item[V], l loanstate.Loan, now clock.Instant) {
	channel := s.open.Load()
	if channel == nil {
		return nil, 0, 0
	}
	now = s.clock.Now()
	for only := s.only.Load(); ; {
		if it = only; it == nil && !s.rotate {
			it, _ = s.shortcut.Get().(*Item[V])
		}
		if it == nil {
			if it = s.receive(*channel); it == nil {
				return nil, 0, 0
			}
		}
		if state := it.State.Load(); state.Claimable() {
			l = state.Loan() + 1
			usable := now < it.claimUntil.Load() && now < it.trustedUntil.Load() && uint64(l) <= it.lastClaim.Load()
			// The time is written first, so that whoever sees the loan sees its time too.
			if usable && it.lentAt.Advance(now, s.precision) && it.State.Claim(state) {
				return it, l, now
			}
			if !usable && s.rotate { // it needs the pool's attention, and must not miss its turn
				return nil, 0, 0
			}
		}
		if only != nil {
			return nil, 0, 0
		}
	}
}

func (s *Stock[V]) receive(channel chan *Item[V]) *Item[V] {
	if s.rotate {
		// In rotation every idle item is in the channel once, so its length counts them.
		left := int64(len(channel)) - 1
		if left < s.reserve.Load() {
			return nil
		}
		if left < s.fewestIdle.Load() {
			s.fewestIdle.Store(left)
		}
	}
	select {
	case it := <-channel:
		it.State.Unlist()
		return it
	default:
		return nil
	}
}

// Return ends a loan and reports true, if the item circulates. It needs no lock.
// begun says whether the caller has won the item's BeginEnding.
func (s *Stock[V]) Return(it *Item[V], l loanstate.Loan, begun bool) bool {
	returned, mustList := it.State.Return(l, begun)
	if mustList {
		s.send(it)
	}
	if returned && !s.rotate && s.only.Load() == nil {
		s.shortcut.Put(it)
	}
	return returned
}

func (s *Stock[V]) send(it *Item[V]) {
	if channel := s.open.Load(); channel != nil {
		select {
		case *channel <- it:
		default:
		}
	}
}

// Circulate opens an idle item to claims: before the instant until, and up to the
// loan last.
func (s *Stock[V]) Circulate(it *Item[V], until clock.Instant, last loanstate.Loan) {
	s.circulation.Push(&it.node)
	if s.channel == nil || s.circulation.Len() > cap(*s.channel) {
		s.enlarge()
	}
	s.open.Store(s.channel)
	s.idleSince = min(s.idleSince, it.usedAt)
	it.claimUntil.Store(until)
	it.lastClaim.Store(uint64(last))
	it.State.Circulate(it.loans)
	s.send(it)
	if s.rotate {
		return
	}
	if s.circulation.Len() == 1 {
		s.only.Store(it)
	} else {
		s.only.Store(nil)
		s.shortcut.Put(it)
	}
}

// enlarge replaces the channel. Its size follows the items and not MaxSize, which
// may be huge.
func (s *Stock[V]) enlarge() {
	larger := make(chan *Item[V], 2*s.circulation.Len()+2)
	s.drain(func(it *Item[V]) { larger <- it })
	s.channel = &larger
}

func (s *Stock[V]) drain(fn func(*Item[V])) {
	for n := 0; s.channel != nil && n < cap(*s.channel); n++ {
		select {
		case it := <-*s.channel:
			fn(it)
		default:
			return
		}
	}
}

// Recall takes every item out of circulation. Afterwards the counts are exact, and
// each acquire and release takes the lock, and so sees what changed under it. The
// cost is one step for each Circulate since the last Recall, whatever the size.
func (s *Stock[V]) Recall(now clock.Instant) {
	if s.open.Load() != nil {
		s.recall(now)
	}
}

func (s *Stock[V]) recall(now clock.Instant) {
	s.open.Store(nil)
	s.drain(func(*Item[V]) {})
	if fewest := s.fewestIdle.Swap(math.MaxInt64); fewest != math.MaxInt64 {
		s.noteNeed(s.lent.Len() + s.circulation.Len() - int(fewest))
	}
	for it := range s.circulation.All {
		if s.withdraw(it, now) {
			s.lent.add(it)
		} else {
			s.Rest(it)
		}
	}
	s.recalledAt = s.loans
}

// withdraw takes one item out of circulation, brings its record up to date, and
// reports whether it is lent.
func (s *Stock[V]) withdraw(it *Item[V], now clock.Instant) bool {
	state := it.State.Withdraw()
	it.node.Unlink()
	if state.Loan() != it.loans {
		s.loans += int64(state.Loan() - it.loans)
		it.loans, it.usedAt = state.Loan(), it.movedAt(state, now)
	}
	return state.Lent()
}
