package cistern

import (
	"sync/atomic"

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
	state     atomic.Uint64 // see the constants below
	fastUntil atomic.Int64  // the instant from which a claim must take the slow path
	traceFrom atomic.Int64  // the instant from which a loan is traced; its holder moves it on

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

// entry.state holds, from the lowest bit: four flags; for an untraced loan on the
// fast path, how long before traceFrom it began; and the number of loans so far,
// modulo 2⁴³. So one swap publishes a loan with its exact time.
const (
	fast      = 1 << iota // it is in the warm channel, and moves without the lock
	lent                  // a loan is open
	ending                // the holder has begun to end the loan
	reclaimed             // the pool has destroyed it under its holder
	oneNanosecond

	oneLoan = oneNanosecond << 17 // room for traceInterval
)

// loanIn returns the part of a state that stays the same while a loan is open.
func loanIn(state uint64) uint64 { return state &^ (fast | ending | reclaimed) }

// isOpen reports whether state is that of the given loan, before its holder ends it.
func isOpen(state, loan uint64) bool { return state&^(fast|reclaimed) == loan }

// idleAfter returns the state of an entry once the given loan has ended.
func idleAfter(loan uint64) uint64 { return loan &^ (oneLoan - 1) }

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
		now := p.now()
		early := max(0, instant(e.traceFrom.Load())-now)
		loan := idle + oneLoan + uint64(early)*oneNanosecond + lent
		if now < instant(e.fastUntil.Load()) && e.state.CompareAndSwap(idle, loan) {
			return Pooled[T]{entry: e, loan: loanIn(loan), borrowedAt: now}
		}
	}
}

// beginEnding marks a loan as ending, and returns the state that it found.
// Of all attempts to end one loan, only the first succeeds.
func (e *entry[T]) beginEnding(loan uint64) (state uint64, ok bool) {
	for {
		state = e.state.Load()
		if !isOpen(state, loan) {
			return state, false
		}
		if e.state.CompareAndSwap(state, state|ending) {
			return state, true
		}
	}
}

// thaw makes an idle entry fast.
func (p *Pool[T]) thaw(e *entry[T], now instant) {
	e.fastUntil.Store(int64(min(e.expiresAt, e.renewAt, p.trustedUntil(e))))
	e.state.Or(fast)
	p.idle.warm <- e
	p.hints.Put(e)
	p.sweepBy(add(now, p.keeper.horizon))
}

// freeze ends the lock-free moves of an entry just taken from the warm channel,
// and brings its records up to date. It reports whether the entry is idle.
func (p *Pool[T]) freeze(e *entry[T]) bool {
	state := loanIn(e.state.And(^uint64(fast)))
	if loans := (state - e.loans*oneLoan) / oneLoan; loans > 0 {
		p.stats.immediate += int64(loans)
		e.loans, e.unused = e.loans+loans, false
		if e.movedAt = e.dateOf(state); e.movedAt == Never {
			e.movedAt = p.now()
		}
	}
	if state&lent != 0 {
		p.loans.add(e)
	}
	return state&lent == 0
}

// dateOf returns when a lock-free move led to state. It returns Never for an
// untraced release, and for a move whose trace is not yet written: dating those at
// the freeze can make an eviction or a leak report a little late, but never early.
func (e *entry[T]) dateOf(state uint64) instant {
	if early := instant(state % oneLoan / oneNanosecond); early > 0 {
		return instant(e.traceFrom.Load()) - early
	}
	e.trace.mu.Lock()
	defer e.trace.mu.Unlock()
	if e.trace.state != state {
		return Never
	}
	return e.trace.at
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
