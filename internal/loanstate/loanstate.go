// Package loanstate has the atomic word that decides who owns a resource.
//
// The word holds the number of the resource's latest loan, and a few flags. A
// loan ends by a swap that names its number, so a stale handle can do nothing.
// While the resource circulates, Claim and Return move it without the pool's
// lock. The pool takes it back with Withdraw, and a racing swap either lands
// before that or fails.
package loanstate

import "sync/atomic"

const (
	circulating = 1 << iota // it may be claimed and returned without the lock
	listed                  // a reference to it is in the pool's channel
	lent                    // a loan is open
	ending                  // the holder has begun to end the loan
	reclaimed               // the pool has destroyed it under its holder
	oneLoan
)

// A Word is the state of one resource. The zero Word is that of a new one.
type Word struct{ bits atomic.Uint64 }

// A State is a reading of a Word.
type State uint64

// A Loan is the number of one loan of a resource. The first is 1.
type Loan uint64

// Load reads the word.
func (w *Word) Load() State { return State(w.bits.Load()) }

// Loan returns the latest loan, which is also the number of loans so far.
func (s State) Loan() Loan { return Loan(s / oneLoan) }

// Lent reports whether the resource is with a holder.
func (s State) Lent() bool { return s&lent != 0 }

// Claimable reports whether the resource is circulating and idle.
func (s State) Claimable() bool { return s&(circulating|lent) == circulating }

// Reclaimed reports whether the pool has taken the resource from its holder.
func (s State) Reclaimed() bool { return s&reclaimed != 0 }

// IsOpen reports whether l is the present loan, and its holder has not ended it.
func (s State) IsOpen(l Loan) bool { return s&^(circulating|listed|reclaimed) == l.open() }

func (l Loan) idle() State { return State(l) * oneLoan }
func (l Loan) open() State { return l.idle() | lent }

func (w *Word) swap(from, to State) bool { return w.bits.CompareAndSwap(uint64(from), uint64(to)) }

// Claim opens the next loan, if the word still reads s, which must be claimable.
func (w *Word) Claim(s State) bool { return w.swap(s, s+oneLoan+lent) }

// Unlist notes that the resource's reference was received from the channel.
func (w *Word) Unlist() { w.bits.And(^uint64(listed)) }

// Return ends loan l of a circulating resource. begun says whether the caller has
// won BeginEnding. If mustList is set, the caller has to send the resource's reference.
// It may also fail by a race with Unlist, and the loan then ends under the lock.
func (w *Word) Return(l Loan, begun bool) (returned, mustList bool) {
	held := State(l)*oneLoan | lent | circulating
	if begun {
		held |= ending
	}
	s := State(w.bits.Load())
	return s&^listed == held && w.bits.CompareAndSwap(uint64(s), uint64(s&^(lent|ending)|listed)), s&listed == 0
}

// BeginEnding marks loan l as ending. Of all attempts to end one loan, only the
// first succeeds, and it learns whether the pool has reclaimed the resource.
func (w *Word) BeginEnding(l Loan) (first, wasReclaimed bool) {
	for s := w.Load(); s.IsOpen(l); s = w.Load() {
		if w.swap(s, s|ending) {
			return true, s.Reclaimed()
		}
	}
	return false, false
}

// The moves below are made under the pool's lock. A loan that ends there stays marked
// as ending until the next Circulate or Lend.

// Circulate opens a resource whose latest loan was l to claims. The caller has to send
// its reference.
func (w *Word) Circulate(l Loan) { w.bits.Store(uint64(l.idle() | circulating | listed)) }

// Withdraw ends the lock-free moves, and returns where they left the resource.
func (w *Word) Withdraw() State { return State(w.bits.And(^uint64(circulating | listed))) }

// Lend opens loan l of an idle resource that does not circulate.
func (w *Word) Lend(l Loan) { w.bits.Store(uint64(l.open())) }

// Reclaim takes a withdrawn resource from its holder, unless loan l is already ending.
func (w *Word) Reclaim(l Loan) bool { return w.swap(l.open(), l.open()|reclaimed) }
