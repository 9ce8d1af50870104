package cistern

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"time"
)

// Pooled stands for one loan of a resource; copies stand for the same loan.
//
// The first Release, Discard or Detach ends the loan. A later Release or Discard
// does nothing, even if the resource has gone to someone else by then, and
// neither does one on the zero Pooled. So a deferred Release is always safe.
type Pooled[T any] struct {
	entry      *entry[T]
	loan       uint64 // entry.state while this loan is open
	borrowedAt instant
	traced     bool // its stack and hold time are recorded
}

// Value returns the resource. It panics if the holder has ended the loan.
func (r Pooled[T]) Value() T {
	if r.entry == nil || !isOpen(r.entry.state.Load(), r.loan) {
		panic("cistern: Value" + notOpen)
	}
	return r.entry.value
}

const notOpen = " called on a loan that has ended (released, discarded or detached) or never began"

// BorrowedAt returns when the loan began.
func (r Pooled[T]) BorrowedAt() time.Time {
	if r.entry == nil {
		return time.Time{}
	}
	return r.entry.pool.born.Add(r.borrowedAt)
}

// CreatedAt returns when the resource was created.
func (r Pooled[T]) CreatedAt() time.Time {
	if r.entry == nil {
		return time.Time{}
	}
	return r.entry.pool.born.Add(r.entry.createdAt)
}

// Release hands the resource back for reuse. It asks Factory.Reusable, and waits
// for no other factory function.
func (r Pooled[T]) Release() { r.release(nil) }

// Discard hands the resource back to be destroyed in the background. As one broken
// resource is seldom alone, the others are validated before their next loan.
func (r Pooled[T]) Discard() {
	if r.beginEnding() {
		r.handBack(discard)
	}
}

// Detach takes the resource out of the pool, which frees its place and will not
// destroy it, unless ReclaimAfter already has. It panics if the holder has ended
// the loan.
func (r Pooled[T]) Detach() T {
	v := r.Value()
	if r.beginEnding() {
		r.handBack(detach)
	} else if r.entry.state.Load()&reclaimed == 0 {
		panic("cistern: Detach" + notOpen)
	}
	return v
}

// A verdict says what becomes of a resource as its loan ends.
type verdict int

const (
	reuse       verdict = iota
	discard             // the holder says that it is broken
	unusable            // Reusable or its default says so
	interrupted         // unusable after a context ended, which says nothing of the others
	detach
)

func (r Pooled[T]) use(fn func(T) error) error {
	if fn == nil {
		r.Release()
		return errors.New("cistern: Do was given a nil function")
	}
	defer r.Discard() // does something only if fn panics
	err := fn(r.entry.value)
	r.release(err)
	return err
}

func (r Pooled[T]) release(err error) {
	e := r.entry
	if e == nil {
		return
	}
	held := r.loan
	if e.vetted || err != nil {
		if !r.beginEnding() || !r.vet(err) {
			return
		}
		held |= ending
	}
	// Nothing is written to the entry before this swap: a second release would
	// race with the next holder.
	if e.state.CompareAndSwap(held|fast, idleAfter(r.loan)|fast) {
		p := e.pool
		p.hints.Put(e)
		if r.traced || p.config.Observer.Released != nil {
			now := p.now()
			if r.traced {
				e.trace.returned(r.loan, now)
			}
			r.recordHold(now - r.borrowedAt)
		}
	} else if held&ending != 0 || r.beginEnding() {
		r.handBack(reuse)
	}
}

// beginEnding reports whether it falls to this call to hand the resource back.
func (r Pooled[T]) beginEnding() bool {
	if r.entry == nil {
		return false
	}
	state, first := r.entry.beginEnding(r.loan)
	if first && state&reclaimed != 0 {
		p := r.entry.pool
		held := p.now() - r.borrowedAt
		p.logReturn(held, r.stack())
		r.recordHold(held)
		return false
	}
	return first
}

// vet reports whether the resource is fit for another loan. If it is not, or the
// question ends in a panic or Goexit, vet hands it back to be destroyed.
func (r Pooled[T]) vet(err error) (fit bool) {
	e, p, v := r.entry, r.entry.pool, unusable
	defer func() {
		if fit {
			return
		}
		defer r.handBack(v)
		if panicked := recover(); panicked != nil {
			failure := panicError("Reusable", panicked)
			p.noteFailure(slog.LevelError, "Reusable panicked", failure, p.lock())
			p.mu.Unlock()
		}
	}()
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		v = interrupted
	}
	if p.factory.Reusable != nil {
		return p.factory.Reusable(e.value, err)
	}
	return err == nil && (e.closable == nil || !e.closable.IsClosed())
}

// convoyHold is the hold below which handing over to a waiter costs more than the
// loan itself. Such callers, left alone, keep each other queueing for ever.
const convoyHold = 250 * time.Nanosecond

// handBack ends, under the lock, a loan that is marked as ending.
func (r Pooled[T]) handBack(v verdict) {
	e, p := r.entry, r.entry.pool
	now := p.lock()
	held, contended := now-r.borrowedAt, p.queue.Len() > 0
	if e.state.Load()&fast != 0 {
		p.settle()
	}
	var leakedAt stack
	leaked := e.leaked
	if leaked {
		leakedAt = r.stack()
	}
	e.node.Unlink()
	e.state.Store(idleAfter(r.loan))
	e.movedAt, e.leaked = now, false

	switch v {
	case reuse:
		p.put(e, returned, now)
	case discard:
		p.destroy(e, ReasonDiscarded, now)
		p.distrustAfterDiscard(now)
	case unusable:
		p.destroy(e, ReasonUnusable, now)
		p.distrustAfterDiscard(now)
	case interrupted:
		p.destroy(e, ReasonUnusable, now)
	case detach:
		p.total--
		p.stats.detached++
	}
	p.unlock(now)

	if leaked {
		p.logReturn(held, leakedAt)
	}
	r.recordHold(held)
	if contended && held < convoyHold {
		runtime.Gosched() // lets the queue drain before this caller joins it again
	}
}

// longHold divides short loans from long ones. Package sizing relies on the value.
const longHold = time.Millisecond

// recordHold takes in the length of a loan that has ended. Traced loans are a fair
// sample of the short ones, and a long one is too telling to drop.
func (r Pooled[T]) recordHold(held time.Duration) {
	p := r.entry.pool
	if r.traced || held > longHold {
		p.typicalHold.observe(held)
		p.stats.holdTime.record(held)
	}
	if observe := p.config.Observer.Released; observe != nil {
		observe(ReleaseEvent{Pool: p.config.Name, Held: held})
	}
}

func (r Pooled[T]) stack() stack { return r.entry.trace.stackOf(r.loan) }
