package cistern

import (
	"context"
	"time"
)

// An Observer receives a pool's events, for tracing and metrics. Any of its
// functions may be nil. They are called concurrently and with no lock held, so
// they may use the pool; Acquired and Released run on the borrower's goroutine
// and should be quick.
type Observer struct {
	// Acquired is called as an acquire ends, also a failed one, with the caller's
	// context. It is not called for a miss of TryAcquire.
	Acquired func(context.Context, AcquireEvent)
	// Released is called when a holder ends a loan, in whichever way.
	Released func(ReleaseEvent)
	// Created is called when Factory.New returns, also with an error.
	Created func(CreateEvent)
	// Destroyed is called when Factory.Destroy returns.
	Destroyed func(DestroyEvent)
	// Leaked is called once for a loan that outlasts LeakThreshold or ReclaimAfter.
	Leaked func(LeakEvent)
}

// An AcquireEvent is the end of an acquire.
type AcquireEvent struct {
	Pool   string
	Waited time.Duration // 0 if a resource was ready
	Err    error         // nil, or an *AcquireError
}

// A ReleaseEvent is the end of a loan.
type ReleaseEvent struct {
	Pool string
	Held time.Duration
}

// A CreateEvent is the end of a call of Factory.New.
type CreateEvent struct {
	Pool string
	Took time.Duration
	Err  error
}

// A DestroyEvent is the end of a resource.
type DestroyEvent struct {
	Pool   string
	Reason DestroyReason
	Err    error // from Factory.Destroy
}

// A LeakEvent is a loan that has become overdue.
type LeakEvent struct {
	Pool string
	Loan Loan
}

// observeAcquire ends the loan if the observer panics, as the caller never gets it.
func (p *Pool[T]) observeAcquire(ctx context.Context, r Pooled[T], waited time.Duration, err error) {
	undoOnPanic(func() { p.config.Observer.Acquired(ctx, AcquireEvent{Pool: p.config.Name, Waited: waited, Err: err}) }, r.Release)
}
