package stock

import (
	"math"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/loanstate"
)

// Claim borrows a circulating item and returns its token, or nil. It needs no lock.
//
// It tries a shortcut to a token that was used lately, and then the channel. Both only
// hold references: the swap decides, and an item whose reference is lost stays in the
// circulation list, where the next Recall finds it.
func (s *Stock[V, T]) Claim() (*Token[T], loanstate.Loan, clock.Instant) {
	if s.open.Load() == nil {
		return nil, 0, 0
	}
	now := s.clock.Now() // first, so that it overlaps the wait for the token's cache line
	for {
		t := s.only.Load()
		last := t != nil
		if t == nil && !s.rotate {
			t, _ = s.shortcut.Get().(*Token[T])
		}
		if t == nil {
			if t = s.receive(); t == nil {
				return nil, 0, 0
			}
		}
		if state := t.State.Load(); state.Claimable() {
			l := state.Loan() + 1
			if now >= t.claimUntil.Load() || now >= t.trustedUntil.Load() || uint64(l) > t.lastClaim.Load() {
				last = last || s.rotate // it needs the pool's attention, and must not miss its turn
			} else if t.lentAt.Advance(now, s.precision) && t.State.Claim(state) {
				return t, l, now // the time was written first, so that whoever sees the loan sees its time too
			}
		}
		if last {
			return nil, 0, 0
		}
	}
}

func (s *Stock[V, T]) receive() *Token[T] {
	channel := s.open.Load()
	if channel == nil {
		return nil
	}
	if s.rotate {
		// In rotation every idle item is in the channel once, so its length counts them.
		left := int64(len(*channel)) - 1
		if left < s.reserve.Load() {
			return nil
		}
		if left < s.fewestIdle.Load() {
			s.fewestIdle.Store(left)
		}
	}
	select {
	case t := <-*channel:
		t.State.Unlist()
		return t
	default:
		return nil
	}
}

// Alone reports whether just one item circulates, which claims find with no shortcut. It
// needs no lock.
func (s *Stock[V, T]) Alone() bool { return s.only.Load() != nil }

// Offer lets claims find a token that has become idle, as by its State.Return. It needs no lock.
func (s *Stock[V, T]) Offer(t *Token[T], mustList bool) {
	if channel := s.open.Load(); mustList && channel != nil {
		select {
		case *channel <- t:
		default:
		}
	}
	if !s.rotate && !s.Alone() {
		s.shortcut.Put(t)
	}
}

// Circulate opens an idle item to claims: before the instant until, and up to the
// loan last.
func (s *Stock[V, T]) Circulate(it *Item[V, T], until clock.Instant, last loanstate.Loan) {
	s.circulation.Push(&it.node)
	if s.channel == nil || s.circulation.Len() > cap(*s.channel) {
		s.enlarge()
	}
	s.open.Store(s.channel)
	s.idleSince = min(s.idleSince, it.usedAt)
	it.claimUntil.Store(until)
	it.lastClaim.Store(uint64(last))
	it.State.Circulate(it.loans)
	if s.circulation.Len() == 1 && !s.rotate {
		s.only.Store(it.Token)
	} else {
		s.only.Store(nil)
	}
	s.Offer(it.Token, true)
}

// enlarge replaces the channel. Its size follows the items and not MaxSize, which
// may be huge.
func (s *Stock[V, T]) enlarge() {
	larger := make(chan *Token[T], 2*s.circulation.Len()+2)
	s.drain(func(t *Token[T]) { larger <- t })
	s.channel = &larger
}

func (s *Stock[V, T]) drain(fn func(*Token[T])) {
	for n := 0; s.channel != nil && n < cap(*s.channel); n++ {
		select {
		case t := <-*s.channel:
			fn(t)
		default:
			return
		}
	}
}

// Recall takes every item out of circulation. Afterwards the counts are exact, and
// each acquire and release takes the lock, and so sees what changed under it. The
// cost is one step for each Circulate since the last Recall, whatever the size.
func (s *Stock[V, T]) Recall(now clock.Instant) {
	if s.open.Load() != nil {
		s.recall(now)
	}
}

func (s *Stock[V, T]) recall(now clock.Instant) {
	s.open.Store(nil)
	s.drain(func(*Token[T]) {})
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
func (s *Stock[V, T]) withdraw(it *Item[V, T], now clock.Instant) bool {
	state := it.State.Withdraw()
	it.node.Unlink()
	if state.Loan() != it.loans {
		s.loans += int64(state.Loan() - it.loans)
		it.loans, it.usedAt = state.Loan(), it.movedAt(state, now)
	}
	return state.Lent()
}
