package quota

import (
	"slices"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/heap"
	"github.com/cistern/cistern/internal/list"
)

// A Seat is one pool's account. The ledger refers to it only while the pool holds
// or needs a place, so a seat needs no closing.
type Seat struct {
	// Wake has the pool act and report. The ledger only hands it back.
	Wake func()

	ledger *Ledger
	name   string

	// These are guarded by the ledger's lock.
	held     int
	freeing  int // of those held
	need     int
	granted  int // places that the pool has yet to take
	promised int
	taker    heap.Node[*Seat]
	giver    heap.Node[*Seat]
	hopeful  list.Node[*Seat]
	holder   list.Node[*Seat]
}

// NewSeat returns an account for the pool of the given name.
func (l *Ledger) NewSeat(name string, wake func()) *Seat {
	s := &Seat{Wake: wake, ledger: l, name: name}
	s.taker.Value, s.giver.Value, s.hopeful.Value, s.holder.Value = s, s, s, s
	return s
}

// Ledger returns the ledger that s belongs to.
func (s *Seat) Ledger() *Ledger { return s.ledger }

// Take takes a place if one was granted to the pool, or is free and needed by nobody else.
func (s *Seat) Take() bool {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case s.granted > 0:
		s.granted--
	case l.used < l.size && l.takers.Len()+len(l.promises) == 0:
		l.used++
	default:
		return false
	}
	s.need = max(0, s.need-1)
	s.hold(1)
	return true
}

// Free gives a place back. The next Report passes it on.
func (s *Seat) Free() {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used--
	s.setFreeing(max(0, s.freeing-1))
	s.hold(-1)
}

// A Status is what a pool reports.
type Status struct {
	Need      int           // places that callers are waiting for
	Hopeful   bool          // it would use a free place, as for MinIdle
	Freeing   int           // places that it is about to free
	IdleSince clock.Instant // it has nothing to give up that was idle before this
}

// Report takes in the pool's status, and appends to wake the seats that have to act.
func (s *Seat) Report(status Status, wake []*Seat) []*Seat {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	s.need = status.Need
	s.setFreeing(status.Freeing)
	if unwanted := s.granted - s.need; unwanted > 0 {
		s.granted, l.used = s.need, l.used-unwanted
	}
	for s.granted+s.promised > s.need {
		i := slices.Index(l.promises, s)
		l.promises = slices.Delete(l.promises, i, i+1)
		s.promised--
	}
	s.rankAsTaker()
	s.rankAsGiver(status.IdleSince)
	if !status.Hopeful {
		s.hopeful.Unlink()
	} else if !s.hopeful.Linked() {
		l.hopeful.Push(&s.hopeful)
	}
	return l.balance(s, wake)
}

// Starved reports whether the pool needs a place, and nothing idle can be given up for it.
func (s *Seat) Starved() bool {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	return s.taker.In(&l.takers) && l.givers.Len() == 0
}

// Called reports whether it falls to this pool to give up something idle, if it
// has anything that was idle since the given instant.
func (s *Seat) Called(idleSince clock.Instant) bool {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	return s.called(idleSince)
}

func (s *Seat) called(idleSince clock.Instant) bool {
	s.rankAsGiver(idleSince)
	return s.ledger.takers.Len() > 0 && s.ledger.givers.First() == &s.giver
}

// YieldIdle reports whether the pool has to destroy a resource that has been idle
// since the given instant. If not yet, it also returns how soon to ask again. cost is
// the time that it takes the pool to destroy a resource and create another.
func (s *Seat) YieldIdle(idleSince, now clock.Instant, cost time.Duration) (bool, time.Duration) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	if !s.called(idleSince) {
		return false, clock.Never
	}
	// A caller in a loop is back in a moment. And a pool with a larger share gets
	// only what is really unused, or it would take a quiet pool's place after each loan.
	wait := cost / 4
	if s.ledger.takers.First().Value.share() >= s.share() {
		wait = tenure(cost)
	}
	if idle := now - idleSince; idle < wait {
		return false, wait - idle
	}
	s.yield()
	return true, clock.Never
}

// YieldBusy reports whether the pool has to destroy a resource of the given age
// whose loan has just ended, although the pool could use it again.
func (s *Seat) YieldBusy(age, cost time.Duration) bool {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.takers.Len() == 0 {
		return false
	}
	// Evening out the shares ends by itself. Taking turns at a last place does not,
	// so each turn has to last.
	mine, theirs := s.share(), l.takers.First().Value.share()
	yields := mine > theirs+1 || (theirs == 0 && age >= tenure(cost))
	if yields {
		s.yield()
	}
	return yields
}

// The methods below need the ledger's lock.

// share is the number of places that the pool will have when all moves are done.
func (s *Seat) share() int { return s.held - s.freeing + s.granted + s.promised }

func (s *Seat) yield() {
	s.ledger.promise()
	s.setFreeing(s.freeing + 1)
	s.rankAsTaker()
}

func (s *Seat) hold(n int) {
	s.held += n
	s.ledger.summary = ""
	if s.held == 0 {
		s.holder.Unlink()
	} else if !s.holder.Linked() {
		s.ledger.holders.Push(&s.holder)
	}
	s.rankAsTaker()
}

func (s *Seat) setFreeing(n int) {
	s.ledger.freeing += n - s.freeing
	s.freeing = n
}

func (s *Seat) addPromise(n int) {
	s.promised += n
	s.rankAsTaker()
}

func (s *Seat) rankAsTaker() {
	rank(&s.ledger.takers, &s.taker, time.Duration(s.share()), s.need > s.granted+s.promised)
}

func (s *Seat) rankAsGiver(idleSince clock.Instant) {
	rank(&s.ledger.givers, &s.giver, idleSince, idleSince != clock.Never)
}

// rank leaves a seat whose key has not changed where it is, so that equals keep their order.
func rank(h *heap.Heap[*Seat], n *heap.Node[*Seat], key time.Duration, member bool) {
	if !member {
		n.Remove()
	} else if !n.In(h) || n.Key() != key {
		h.Push(n, key)
	}
}
