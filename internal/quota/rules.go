package quota

import (
	"time"

	"github.com/cistern/cistern/internal/clock"
)

// A place serves nobody while it moves, for the cost of a destroy and a create. These
// rules keep that to a small part of its time, and keep every wait bounded. Those with
// a receiver need the ledger's lock.

const (
	// lull is the longest that an idle resource is kept from a pool that needs its place.
	lull = 250 * time.Millisecond
	// contestMemory is for how long a pool counts as having had to fight for its places.
	contestMemory = 10 * time.Second
)

// tenure is how long a place stays with a pool that keeps using it, when others wait for a turn.
func tenure(cost time.Duration) time.Duration { return min(clock.Times(8, cost), max(cost, lull)) }

// owesBusy reports whether s has to give up a resource of the given age that it could
// use again. Evening out the shares ends by itself. Taking turns, when there are more
// pools than places, does not, so each turn has to last.
func (s *Seat) owesBusy(taker *Seat, age, cost time.Duration) bool {
	return s.share() > taker.share()+1 || (taker.share() == 0 && age >= tenure(cost))
}

// grace returns for how long a resource of s may be idle before it goes to the taker.
func (s *Seat) grace(taker *Seat, cost time.Duration) time.Duration {
	switch {
	case taker.share() >= s.share() && s.ledger.now < s.contestedUntil:
		return lull // or a busy pool would take a quiet one's place after each loan
	case taker.claim == Likely:
		return min(tenure(cost), lull)
	}
	return min(cost/4, lull/10) // a caller in a loop is back in a moment
}

// sparedCreates is how many pools may each keep a hanging create while others need its
// place. Sparing none would make a slow factory fail for ever, and sparing all would
// let the pools of one hanging backend take up the quota.
func sparedCreates(size int) int { return max(1, size/2) }

// allowed holds back the pools whose creates hang. They queue for one place of the others'
// at a time, slowly enough that their attempts keep at most a quarter of the places busy.
// It also returns how soon s may get its turn, or Never if it will be woken for that.
func (s *Seat) allowed(w Want, patience time.Duration) (Want, time.Duration) {
	l := s.ledger
	doubted := s.hung && w.Claim > Spare
	enlist(&l.doubted, &s.doubted, doubted && s.need == 0)
	switch left := max(clock.Add(s.tookAt, clock.Times(2, patience)), l.nextAttempt) - l.now; {
	case !doubted:
		return w, clock.Never
	case s.need > 0: // it has had its turn, and waits for the place
	case l.doubted.Front() != &s.doubted:
		return Want{w.Places, Spare}, clock.Never
	case left > 0:
		return Want{w.Places, Spare}, left
	default:
		s.doubted.Unlink()
		l.nextAttempt = clock.Add(l.now, clock.Times(4, patience)/time.Duration(l.size))
	}
	return Want{1, w.Claim}, clock.Never
}

// turn ranks the takers: by share, and then by how long they have had it. A weak claim
// counts as a second younger, so it lets callers go first and is still met in the end.
func (s *Seat) turn() time.Duration {
	since := s.ledger.now
	if s.claim < Waiting {
		since += time.Second
	}
	return time.Duration(s.share())<<40 + since/time.Millisecond // 40 bits hold decades of milliseconds
}
