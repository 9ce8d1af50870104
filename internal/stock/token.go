package stock

import (
	"sync/atomic"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/loanstate"
)

// A Token is the part of an item that circulates, and all that a lock-free loan
// touches. With a Tag of three words it is exactly one cache line. It is allocated
// apart, so that the tokens of a large pool lie close together.
type Token[T any] struct {
	State loanstate.Word
	Tag   T

	// A claim succeeds only before both of these instants, and up to lastClaim.
	trustedUntil clock.Atomic
	claimUntil   clock.Atomic
	lastClaim    atomic.Uint64

	lentAt clock.Atomic // the latest claim, to within the stock's precision
}

// TrustUntil sets when the item next needs a check. Only its owner may call it.
func (t *Token[T]) TrustUntil(at clock.Instant) { t.trustedUntil.Store(at) }

// TrustedUntil returns when the item next needs a check.
func (t *Token[T]) TrustedUntil() clock.Instant { return t.trustedUntil.Load() }

// NoteLent dates the open loan exactly. Only its holder may call it.
func (t *Token[T]) NoteLent(at clock.Instant) { t.lentAt.Store(at) }
