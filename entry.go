package cistern

import (
	"sync/atomic"
	"time"

	"github.com/cistern/cistern/internal/list"
)

// An entry is one resource and the pool's records of it. It has one owner at
// any moment, and only that owner moves it on:
//
//	             put                lend, claim
//	creating ──────────▶  idle  ─────────────────▶  lent ──▶ detached
//	(a call)            (the pool) ◀───────────── (its holder)
//	                      │  ▲       put, release    │
//	                      ▼  │ put                   │
//	                 validating, resetting ◀─────────┤
//	                    (a call)                     │
//	                      ▼                          │ discard, reclaim
//	                 destroying (a call) ◀───────────┘
//
// put destroys whatever may not be lent again, from any state. Every move is
// made under Pool.mu, but for two: while an entry is fast, claim and release
// move it between idle and lent with one compare-and-swap each. The pool takes
// it back by freezing it, so a racing swap lands before the freeze or fails.
type entry[T any] struct {
	state     atomic.Uint64 // the number of loans so far, above the flags below
	lastMove  atomic.Uint64 // a stamp, for the pool to read when it freezes the entry
	fastUntil atomic.Int64  // the instant from which a claim must take the slow path
	traceFrom instant       // the holder's: when a loan may next record its stack

	// Fixed once the resource is created.
	pool      *Pool[T]
	vetted    bool // the end of a loan has to ask Reusable or IsClosed
	value     T
	closable  closable // value, if it has the method
	createdAt instant
	expiresAt instant
	era       uint64 // Pool.era when the create began

	trace trace

	// Guarded by Pool.mu, and out of date while the entry is fast.
	node      list.Node[*entry[T]] // in Pool.loans
	loans     uint64               // loans already counted in the stats
	movedAt   instant              // when it was last lent or returned
	checkedAt instant              // when it was created or last passed validation
	trust     uint64               // Pool.trust at that time
	renewAt   instant              // a loan from then on orders its replacement
	unused    bool                 // not lent since checkedAt
	leaked    bool                 // the open loan has been reported
}

type closable interface{ IsClosed() bool }

// The flags of entry.state.
const (
	fast      = 1 << iota // it is in the warm channel, and moves without the lock
	lent                  // a loan is open
	ending                // the holder has begun to end the loan
	reclaimed             // the pool has destroyed it under its holder
	oneLoan
)

// A stamp is the instant of a lock-free move. It is written just after the move,
// so it carries the lent flag and the parity of the loan number, which tell it
// from the stamp of the move before.
func stamp(state uint64, at instant) uint64 {
	return uint64(at)<<2 | state&lent | state/oneLoan&1
}

// claim borrows an entry that was released lately, without the lock.
func (p *Pool[T]) claim() Pooled[T] {
	for {
		e, ok := p.hints.Get().(*entry[T])
		if !ok {
			return Pooled[T]{}
		}
		idle := e.state.Load()
		if idle&(fast|lent) != fast || idle >= p.lastFastLoan {
			continue
		}
		now, loan := p.now(), idle+oneLoan+lent
		if now < instant(e.fastUntil.Load()) && e.state.CompareAndSwap(idle, loan) {
			e.lastMove.Store(stamp(loan, now))
			return Pooled[T]{entry: e, loan: loan &^ fast, borrowedAt: now}
		}
	}
}

// beginEnding marks a loan as ending, and returns the state that it found.
// Of all attempts to end one loan, only the first succeeds.
func (e *entry[T]) beginEnding(loan uint64) (state uint64, ok bool) {
	for {
		state = e.state.Load()
		if state&^(fast|reclaimed) != loan {
			return state, false
		}
		if e.state.CompareAndSwap(state, state|ending) {
			return state, true
		}
	}
}

// thaw makes an idle entry fast.
func (p *Pool[T]) thaw(e *entry[T], now instant) {
	idle := e.state.Load()
	e.fastUntil.Store(int64(min(e.expiresAt, e.renewAt, p.trustedUntil(e))))
	e.lastMove.Store(stamp(idle, e.movedAt))
	e.state.Store(idle | fast)
	p.idle.warm <- e
	p.hints.Put(e)
	p.sweepBy(add(now, p.keeper.horizon))
}

// freeze ends the lock-free moves of an entry just taken from the warm channel,
// and brings its records up to date. It reports whether the entry is idle.
func (p *Pool[T]) freeze(e *entry[T], now instant) bool {
	state := e.state.And(^uint64(fast))
	if loans := state / oneLoan; loans != e.loans {
		p.stats.immediate += int64(loans - e.loans)
		e.loans, e.unused = loans, false
	}
	// A move that left no stamp is dated now: that can make an eviction or a
	// leak report a little late, but never early.
	e.movedAt = now
	if last := e.lastMove.Load(); last&3 == stamp(state, 0) {
		e.movedAt = min(now, time.Duration(last>>2))
	}
	if state&lent != 0 {
		p.loans.add(e)
	}
	return state&lent == 0
}

// trustedUntil returns the instant from which e needs validating before a loan.
func (p *Pool[T]) trustedUntil(e *entry[T]) instant {
	switch {
	case p.factory.Validate == nil:
		return Never
	case e.trust != p.trust:
		return 0
	}
	return add(e.checkedAt, p.config.ValidateAfter)
}
