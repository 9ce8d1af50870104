package cistern

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/cistern/cistern/internal/trace"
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

func (c *Config) observeJob(kind *jobKind, reason DestroyReason, took time.Duration, err error) {
	switch o := &c.Observer; {
	case kind == creating && o.Created != nil:
		o.Created(CreateEvent{Pool: c.Name, Took: took, Err: err})
	case kind == destroying && o.Destroyed != nil:
		o.Destroyed(DestroyEvent{Pool: c.Name, Reason: reason, Err: err})
	}
}

func (c *Config) log(level slog.Level, message string, attrs ...slog.Attr) {
	attrs = append([]slog.Attr{slog.String("pool", c.Name)}, attrs...)
	cmp.Or(c.Logger, slog.Default()).LogAttrs(context.Background(), level, "cistern: "+message, attrs...)
}

// noteFailure keeps a factory function's error for Stats, and logs it unless the same
// message went out lately.
func (p *Pool[T]) noteFailure(level slog.Level, message string, err error, now instant) {
	p.counters.lastErr, p.counters.lastErrAt = err, now
	ok, suppressed := p.counters.logged.Allow(message, now)
	if !ok {
		return
	}
	attrs := []slog.Attr{slog.Any("error", err)}
	if suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", suppressed))
	}
	p.tasks.spawn(func() { p.config.log(level, message, attrs...) })
}

// A leak is an overdue loan that a sweep has found, for the first time or to reclaim.
type leak struct {
	openLoan
	first, reclaimed bool
}

func (c *Config) reportLeaks(leaks []leak) {
	for _, l := range leaks {
		loan := Loan{Held: l.held, Stack: l.stack.String()}
		level, message := slog.LevelWarn, "a loan is overdue and may have leaked"
		if l.reclaimed {
			level, message = slog.LevelError, "a leaked loan was reclaimed and its resource destroyed"
		}
		c.log(level, message, slog.Duration("held", loan.Held), slog.String("stack", loan.Stack))
		if observe := c.Observer.Leaked; observe != nil && l.first {
			observe(LeakEvent{Pool: c.Name, Loan: loan})
		}
	}
}

func (c *Config) logReturn(held time.Duration, borrowedAt trace.Stack) {
	c.log(slog.LevelWarn, "an overdue loan came back", slog.Duration("held", held), slog.String("stack", borrowedAt.String()))
}
