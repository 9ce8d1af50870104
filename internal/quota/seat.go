package quota

import (
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/heap"
	"github.com/cistern/cistern/internal/list"
)

// A Seat is one pool's account. Its methods take and return instants of that pool's
// clock. The ledger refers to it only while the pool holds or wants a place, so a seat
// needs no closing.
type Seat struct {
	// Wake has the pool act and report. The ledger only hands it back.
	Wake func()

	ledger *Ledger
	name   string
	offset time.Duration // the ledger's clock less the pool's

	// The rest is guarded by the ledger's lock, and its instants are the ledger's.
	held     int
	freeing  int // of those held
	need     int // the places that it may take from others
	claim    Claim
	granted  int // places that it has yet to take
	promised int
	offer    Offer
	ranked   standing

	hung           bool // a create of its own has, and none has succeeded since
	tookAt         clock.Instant
	contestedUntil clock.Instant

	taker, giver             heap.Node[*Seat]
	hopeful, doubted, holder list.Node[*Seat]
}

// NewSeat returns an account for the pool of the given name, whose clock began at start.
func (l *Ledger) NewSeat(name string, start time.Time, wake func()) *Seat {
	s := &Seat{Wake: wake, ledger: l, name: name, offset: l.clock.Instant(start), contestedUntil: -clock.Never}
	s.taker.Value, s.giver.Value, s.hopeful.Value, s.doubted.Value, s.holder.Value = s, s, s, s, s
	return s
}

// Short reports whether any pool needs a place that is not on its way. It takes no lock.
func (s *Seat) Short() bool { return s.ledger.short.Load() }

// CreateTime returns how long a create takes in the quota's pools, for one that has yet
// to learn its own. It takes no lock.
func (s *Seat) CreateTime() time.Duration { return s.ledger.createTime.Get() }

// Take takes a place that is the pool's due for such a claim, or is free and needed by nobody.
func (s *Seat) Take(claim Claim, now clock.Instant) bool {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case s.granted > 0 && claim >= s.claim:
		s.granted--
		s.need--
	case l.used == l.size:
		return false
	case len(l.promises) == 0 && l.taker() == nil:
		l.used++
	case len(l.promises) > 0 && l.promises[0] == s && claim >= s.claim: // it has just freed the place itself
		l.used++
		s.need--
		l.unpromise(0)
	default:
		return false
	}
	s.tookAt = now + s.offset
	s.hold(1)
	return true
}

// Created notes a create that has succeeded.
func (s *Seat) Created(took time.Duration) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.ledger.createTime.Observe(took)
	s.hung = false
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

// Report takes in the pool's status. The seats to wake are appended to wake.
func (s *Seat) Report(status Status, now clock.Instant, wake []*Seat) Answer {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	l.now, s.hung = now+s.offset, s.hung || status.Hanging
	firstDoubted := l.doubted.Front()
	want, paused := s.allowed(status.Want, status.Patience)
	if next := l.doubted.Front(); next != nil && next != firstDoubted && next != &s.doubted {
		wake = append(wake, next.Value)
	}
	s.setWant(want)
	s.setFreeing(status.Freeing)
	s.setOffer(status.Offer)
	a := Answer{Again: clock.Add(now, paused), Wake: l.balance(wake)}

	switch taker, giver := l.taker(), l.giver(); {
	case taker == nil || giver == nil:
	case giver != s || s.offer.Kind == Perhaps:
		a.Wake = append(a.Wake, giver)
	default:
		due := status.Offer.Since + s.grace(taker, status.Cost)
		if a.Yield = now >= due; a.Yield {
			s.yield()
		} else {
			a.Again = min(a.Again, due)
		}
	}
	return a
}

// YieldBusy reports whether the pool has to destroy a resource of the given age whose
// loan has just ended, although the pool could use it again.
func (s *Seat) YieldBusy(age, cost time.Duration, now clock.Instant) bool {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	taker := s.ledger.taker()
	if taker == nil || !s.owesBusy(taker, age, cost) {
		return false
	}
	taker.contestedUntil = now + s.offset + contestMemory
	s.yield()
	return true
}

// Unmet returns how many of the places that its callers wait for are beyond all that is on offer.
func (s *Seat) Unmet() int {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(0, min(s.ranked.waitedFor(), l.waitedFor-l.offered))
}

// The methods below need the ledger's lock.

// share is the number of places that the pool will have when all moves are done.
func (s *Seat) share() int { return s.held - s.freeing + s.granted + s.promised }

// setWant gives back what the pool was to get and no longer needs. That is all of it if
// its claim has weakened, so that stronger ones go first.
func (s *Seat) setWant(w Want) {
	l := s.ledger
	enlist(&l.hopeful, &s.hopeful, w.Claim == Spare && w.Places > 0)
	if w.Claim == Spare {
		w.Places = 0
	}
	keep := w.Places
	if w.Claim < s.claim {
		keep = 0
	}
	s.need, s.claim = w.Places, w.Claim
	if unwanted := s.granted - keep; unwanted > 0 {
		s.granted, l.used = keep, l.used-unwanted
	}
	for i := len(l.promises) - 1; s.granted+s.promised > keep; i-- {
		if l.promises[i] == s {
			l.unpromise(i)
		}
	}
	s.rankAsTaker()
}

func (s *Seat) setOffer(o Offer) {
	o.Since += s.offset
	l, was := s.ledger, s.offer
	s.offer, l.offered = o, l.offered+o.Places-was.Places
	switch {
	case o.Kind == was.Kind && o.rank() == was.rank(): // it keeps its turn among equals
	case o.Kind == Nothing:
		s.giver.Remove()
	case o.Kind == LastCreate:
		l.hangers.Push(&s.giver, -o.Since)
	default:
		l.givers.Push(&s.giver, o.rank())
	}
}

// yield promises the taker a place at once, so that no other pool gives one up for the same need.
func (s *Seat) yield() {
	s.ledger.promise()
	s.setFreeing(s.freeing + 1)
}

func (s *Seat) hold(n int) {
	s.held += n
	s.ledger.summary = ""
	enlist(&s.ledger.holders, &s.holder, s.held > 0)
	s.rankAsTaker()
}

func (s *Seat) setFreeing(n int) {
	s.ledger.freeing += n - s.freeing
	s.freeing = n
	s.rankAsTaker()
}

// rankAsTaker leaves a seat where it is in line for as long as its share and claim stay the same.
func (s *Seat) rankAsTaker() {
	l, was := s.ledger, s.ranked
	s.ranked = standing{s.share(), s.need - s.granted - s.promised, s.claim}
	l.waitedFor += s.ranked.waitedFor() - was.waitedFor()
	if s.ranked.unmet <= 0 {
		s.taker.Remove()
	} else if was.unmet <= 0 || was.share != s.ranked.share || was.claim != s.claim {
		l.takers.Push(&s.taker, s.turn())
	}
}

// A standing is what a seat was last ranked by.
type standing struct {
	share, unmet int
	claim        Claim
}

func (s standing) waitedFor() int {
	if s.claim < Waiting {
		return 0
	}
	return max(0, s.unmet)
}

func enlist(l *list.List[*Seat], n *list.Node[*Seat], member bool) {
	if !member {
		n.Unlink()
	} else if !n.Linked() {
		l.Push(n)
	}
}
