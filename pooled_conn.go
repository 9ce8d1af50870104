package cistern

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/loanstate"
	"github.com/cistern/cistern/internal/stock"
	"github.com/cistern/cistern/internal/trace"
)

// Pooled stands for one loan of a resource; copies stand for the same loan.
//
// The first Release, Discard or Detach ends the loan. A later Release or Discard
// does nothing, even if the resource has gone to someone else by then, and
// neither does one on the zero Pooled. So a deferred Release is always safe.
type Pooled[T any] struct {
	token      *stock.Token[tag[T]]
	loan       loanstate.Loan
	borrowedAt instant
	weight     uint32 // how many loans its hold time stands for; 0 if it is not timed
}

func (r Pooled[T]) pool() *Pool[T]   { return r.token.Tag.pool }
func (r Pooled[T]) entry() *entry[T] { return r.token.Tag.entry }
func (r Pooled[T]) seed() uint64     { return uint64(r.token.Tag.salt)<<32 + uint64(r.loan) }

// Value returns the resource. It panics if the holder has ended the loan.
func (r Pooled[T]) Value() T {
	if r.token == nil || !r.token.State.Load().IsOpen(r.loan) {
		panic("cistern: Value" + notOpen)
	}
	return r.entry().value
}

const notOpen = " called on a loan that has ended (released, discarded or detached) or never began"

// BorrowedAt returns when the loan began.
func (r Pooled[T]) BorrowedAt() time.Time {
	if r.token == nil {
		return time.Time{}
	}
	return r.pool().clock.Time(r.borrowedAt)
}

// CreatedAt returns when the resource was created.
func (r Pooled[T]) CreatedAt() time.Time {
	if r.token == nil {
		return time.Time{}
	}
	return r.pool().clock.Time(r.entry().life.Born())
}

// Release hands the resource back for reuse. It asks Factory.Reusable, and waits
// for no other factory function.
func (r Pooled[T]) Release() { r.release(nil) }

// Discard hands the resource back to be destroyed in the background. As one broken
// resource is seldom alone, the others are validated before their next loan.
func (r Pooled[T]) Discard() {
	if first, ours := r.beginEnding(); first && ours {
		r.handBack(discard)
	}
}

// Detach takes the resource out of the pool, which frees its place and will not
// destroy it, unless ReclaimAfter already has. It panics if the holder has ended
// the loan.
func (r Pooled[T]) Detach() T {
	first, ours := r.beginEnding()
	if !first {
		panic("cistern: Detach" + notOpen)
	}
	if ours {
		r.handBack(detach)
	}
	return r.entry().value
}

// A verdict says what becomes of a resource as its loan ends.
type verdict int

const (
	reuse       verdict = iota
	reuseFailed         // the loan ended in an error, but Reusable keeps the resource
	discard             // the holder says that it is broken
	unusable            // Reusable or its default says so
	interrupted         // unusable after a context ended, which says nothing of the others
	detach
	recheck // Ping has it validated
)

// release ends a loan whose work returned err. It takes no lock if the resource circulates.
func (r Pooled[T]) release(err error) {
	t := r.token
	if t == nil {
		return
	}
	begun := t.Tag.vetted || err != nil
	if begun && !r.vet(err) {
		return
	}
	// Nothing is written before one of these swaps has succeeded: a second release would
	// race with the next holder.
	returned, mustList := t.State.Return(r.loan, begun)
	if !returned {
		r.releaseLocked(begun, err == nil)
		return
	}
	p := t.Tag.pool
	if mustList || !p.stock.Alone() {
		p.stock.Offer(t, mustList)
	}
	if long := p.tracer.SeenLong(r.borrowedAt); long || r.weight != 0 || p.config.Observer.Released != nil {
		r.timeReturn(long, err == nil)
	}
}

// releaseLocked is release for a resource that does not circulate.
func (r Pooled[T]) releaseLocked(begun, ok bool) {
	if !begun {
		if first, ours := r.beginEnding(); !first || !ours {
			return
		}
	}
	if ok {
		r.handBack(reuse)
	} else {
		r.handBack(reuseFailed)
	}
}

// timeReturn reads the clock for a loan that has ended without the lock.
func (r Pooled[T]) timeReturn(long, ok bool) {
	now := r.pool().clock.Now()
	if r.weight <= 1 { // a busier pool has no use for it
		r.entry().item.NoteReturn(r.loan, now)
	}
	r.recordHold(now-r.borrowedAt, long, ok)
}

// beginEnding reports whether this is the first call to end the loan, and if so,
// whether the resource is still the holder's to hand back.
func (r Pooled[T]) beginEnding() (first, ours bool) {
	if r.token == nil {
		return false, false
	}
	first, reclaimed := r.token.State.BeginEnding(r.loan)
	if reclaimed {
		held := r.pool().clock.Now() - r.borrowedAt
		r.pool().config.logReturn(held, r.entry().note.Read(r.loan))
		r.recordHold(held, true, false)
	}
	return first, !reclaimed
}

// vet begins to end the loan, and reports whether the caller has a resource to hand
// back for reuse. If the resource is unfit, or the question ends in a panic or Goexit,
// vet hands it back to be destroyed.
func (r Pooled[T]) vet(err error) (fit bool) {
	if first, ours := r.beginEnding(); !first || !ours {
		return false
	}
	e, p, v := r.entry(), r.pool(), unusable
	defer func() {
		if fit {
			return
		}
		defer r.handBack(v)
		if panicked := recover(); panicked != nil {
			failure := panicError("Reusable", panicked)
			now := p.lock()
			p.noteFailure(slog.LevelError, "Reusable panicked", failure, now)
			p.unlock(now)
		}
	}()
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		v = interrupted
	}
	if p.factory.Reusable != nil {
		fit = p.factory.Reusable(e.value, err)
	} else {
		fit = err == nil && (e.closable == nil || !e.closable.IsClosed())
	}
	if fit && err == nil && p.config.TrustUse && p.factory.Validate != nil {
		e.item.TrustUntil(clock.Add(p.clock.Now(), p.config.ValidateAfter))
	}
	return fit
}

// endWithCheck ends a loan, and has the resource validated. It returns that job, or
// nil if the resource is gone.
func (r Pooled[T]) endWithCheck() *job[T] {
	if !r.vet(nil) {
		return nil
	}
	return r.handBack(recheck)
}

// convoyHold is the hold below which handing over to a waiter costs more than the
// loan itself. Such callers, left alone, keep each other queueing for ever.
const convoyHold = time.Microsecond

// handBack takes the lock to end a loan that is marked as ending. It returns the
// check that it started for Ping, if any.
func (r Pooled[T]) handBack(v verdict) (check *job[T]) {
	e, p := r.entry(), r.pool()
	now := p.lock()
	held, contended, leaked := max(0, now-r.borrowedAt), p.queue.Len() > 0, e.leaked
	var leakedAt trace.Stack
	if leaked {
		leakedAt = e.note.Read(r.loan)
	}
	p.stock.EndLoan(&e.item, now)
	p.queue.prepared(e, now)
	p.capacity.loanEnded(held, v == reuse, now)
	e.used, e.leaked = true, false

	switch v {
	case reuse, reuseFailed:
		p.put(e, false, now)
	case discard:
		p.destroy(e, ReasonDiscarded, now)
		p.checker.distrust(now)
	case unusable:
		p.destroy(e, ReasonUnusable, now)
		p.checker.distrust(now)
	case interrupted:
		p.destroy(e, ReasonUnusable, now)
	case detach:
		p.capacity.free()
		p.counters.detached++
	case recheck:
		if e.ordered <= p.history.retired {
			p.put(e, false, now)
		} else {
			check = p.checker.validate(e, false, now)
			check.ended = make(chan struct{})
		}
	}
	p.unlock(now)

	if leaked {
		p.config.logReturn(held, leakedAt)
	}
	r.recordHold(held, p.tracer.IsLong(held), v == reuse)
	if contended && held < convoyHold {
		runtime.Gosched() // lets the queue drain before this caller joins it again
	}
	return check
}

// recordHold takes in the length of a loan that has ended. long says that the pool
// would have learned it even if the loan had not been picked to be timed.
func (r Pooled[T]) recordHold(held time.Duration, long, ok bool) {
	p := r.pool()
	observe := p.config.Observer.Released
	p.tracer.Ended(held, r.weight, long || (observe != nil && p.tracer.IsLong(held)), ok)
	if observe != nil {
		observe(ReleaseEvent{Pool: p.config.Name, Held: held})
	}
}
