// Package lifespan decides when a resource has to go, by its age or its uses, and
// when to order its successor so that nobody waits for that.
package lifespan

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/loanstate"
)

// Unlimited is the number of uses that no resource reaches.
const Unlimited = math.MaxInt

// Lateness is the share of a lifetime by which a sweep may be late: a fiftieth.
const Lateness = 50

// A Span is the life of one resource.
type Span struct {
	born, expires clock.Instant
	renewAt       clock.Instant
	maxUses       loanstate.Loan
	ordered       bool // its successor

	// The pace of its loans is measured between reviews, each halfway to the last use.
	reviewedAt       clock.Instant
	reviewed, review loanstate.Loan
}

// New returns the span of a resource created now. It ends after maxLifetime less a
// jitter, at expires or after maxUses loans. create is how long a create takes.
func New(now clock.Instant, maxLifetime time.Duration, expires clock.Instant, maxUses int, create time.Duration) Span {
	s := Span{born: now, expires: expires, renewAt: clock.Never, maxUses: math.MaxUint64, review: math.MaxUint64}
	if maxLifetime != clock.Never {
		// Expire at least 2% early, because a sweep can run that late.
		unit := maxLifetime / Lateness
		s.expires = min(expires, clock.Add(now, maxLifetime-unit-rand.N(3*unit+1)))
	}
	if life := s.expires - now; s.expires != clock.Never {
		// However short the life, the successor is ordered a whole create ahead.
		s.renewAt = s.expires - max(min(clock.Add(lead(create), life/Lateness), life/2), min(clock.Add(create, create/4), life))
	}
	if maxUses != Unlimited {
		s.maxUses, s.review = loanstate.Loan(maxUses), 1
	}
	return s
}

func lead(create time.Duration) time.Duration { return clock.Times(3, create) }

// Born returns when the resource was created.
func (s *Span) Born() clock.Instant { return s.born }

// Expires returns the instant from which the resource may not be lent.
func (s *Span) Expires() clock.Instant { return s.expires }

// WornOut reports whether a resource with so many loans may not be lent again.
func (s *Span) WornOut(loans loanstate.Loan) bool { return loans >= s.maxUses }

// RenewAt returns when a successor is due because of age, or Never once it is ordered.
func (s *Span) RenewAt() clock.Instant {
	if s.ordered {
		return clock.Never
	}
	return s.renewAt
}

// Unwatched returns the instant before which, and the loan up to which, the
// resource may be lent without a call of Lent.
func (s *Span) Unwatched() (until clock.Instant, last loanstate.Loan) {
	if s.ordered {
		return s.expires, s.maxUses - 1
	}
	return min(s.expires, s.renewAt), min(s.review, s.maxUses) - 1
}

// Lent notes loan l, and reports whether it is time to order the successor.
func (s *Span) Lent(l loanstate.Loan, now clock.Instant, create time.Duration) bool {
	if s.ordered || l < s.review {
		return now >= s.RenewAt()
	}
	left := s.maxUses - l
	due, step := left <= 1 && create > 0, loanstate.Loan(1)
	if s.reviewed > 0 {
		step = max(1, left/2)
		eachLoan := float64(now-s.reviewedAt) / float64(l-s.reviewed)
		due = eachLoan*float64(left/2) < float64(lead(create)) // the next review would be too late
	}
	if !due {
		s.reviewed, s.reviewedAt, s.review = l, now, l+step
	}
	return due || now >= s.renewAt
}

// InDemand reports whether it is time to order the successor of a resource that was
// last used at the given instant. What nobody borrows is not replaced.
func (s *Span) InDemand(usedAt, now clock.Instant) bool {
	return now >= s.RenewAt() && usedAt-s.born >= (s.renewAt-s.born)/2
}

// Ordered reports whether the successor has been ordered.
func (s *Span) Ordered() bool { return s.ordered }

// SetOrdered notes that the successor was ordered, or that its create failed.
func (s *Span) SetOrdered(ordered bool) { s.ordered = ordered }
