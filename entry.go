package cistern

import (
	"math/rand/v2"

	"github.com/cistern/cistern/internal/health"
	"github.com/cistern/cistern/internal/lifespan"
	"github.com/cistern/cistern/internal/loanstate"
	"github.com/cistern/cistern/internal/stock"
	"github.com/cistern/cistern/internal/trace"
)

// An entry is one resource and the pool's records of it. It has one owner at any
// moment, and only that owner moves it on:
//
//	             put                lend, Claim
//	creating ──────────▶  idle  ─────────────────▶  lent ──▶ detached
//	 (a job)           (the stock) ◀───────────── (its holder)
//	                      │  ▲       put, Return     │
//	                      ▼  │ put                   │
//	                 validating, resetting ◀─────────┤
//	                     (a job)                     │
//	                      ▼                          │ discard, reclaim
//	                 destroying (a job) ◀────────────┘
//
// put destroys whatever may not be lent again, from any state. Every move is made
// under the pool's lock, except for the stock's Claim and the token's Return.
type entry[T any] struct {
	item stock.Item[*entry[T], tag[T]]

	// These are fixed once the resource is created.
	value    T
	closable closable // value, if it has the method
	ordered  event    // the start of its create

	note trace.Note

	// These are guarded by the pool's lock.
	used         bool // it has come back from a loan, and is not yet reset or idle
	preparing    bool // it is lent to a waiter whose Prepare has not returned
	leaked       bool // the open loan has been reported
	life         lifespan.Span
	health       health.Record
	proven       event          // the end of its create or of its latest check
	checkedLoans loanstate.Loan // its loans at that time
}

type item[T any] = stock.Item[*entry[T], tag[T]]

type closable interface{ IsClosed() bool }

// A tag is what a lock-free loan needs to know of its entry. It travels in the token.
type tag[T any] struct {
	pool   *Pool[T]
	entry  *entry[T]
	salt   uint32 // sets its loans apart from other entries' in the tracer's lottery
	vetted bool   // the holder has work to do as a loan ends
}

func (p *Pool[T]) newTag(e *entry[T]) tag[T] {
	return tag[T]{p, e, rand.Uint32(), p.factory.Reusable != nil || e.closable != nil || p.config.TrustUse}
}
