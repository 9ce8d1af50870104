package cistern

import (
	"context"
	"log/slog"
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
	returned := false
	defer func() {
		if !returned {
			r.Release()
		}
	}()
	p.config.Observer.Acquired(ctx, AcquireEvent{Pool: p.config.Name, Waited: waited, Err: err})
	returned = true
}

func (p *Pool[T]) log(level slog.Level, message string, attrs ...slog.Attr) {
	logger := p.config.Logger
	if logger == nil {
		logger = slog.Default()
	}
	attrs = append([]slog.Attr{slog.String("pool", p.config.Name)}, attrs...)
	logger.LogAttrs(context.Background(), level, "cistern: "+message, attrs...)
}

// logPause is the least time between two lines with the same message.
const logPause = 30 * time.Second

type logLimiter map[string]*loggedMessage

type loggedMessage struct {
	quietUntil instant
	suppressed int
}

// noteFailure keeps a factory function's error for Stats, and logs it unless the
// same message went out lately. It is called under the lock.
func (p *Pool[T]) noteFailure(level slog.Level, message string, err error, now instant) {
	p.stats.lastErr, p.stats.lastErrAt = err, now
	if p.logs == nil {
		p.logs = logLimiter{}
	}
	attrs := []slog.Attr{slog.Any("error", err)}
	if last := p.logs[message]; last != nil && now < last.quietUntil {
		last.suppressed++
		return
	} else if last != nil && last.suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", last.suppressed))
	}
	p.logs[message] = &loggedMessage{quietUntil: add(now, logPause)}
	p.spawn(func() { p.log(level, message, attrs...) })
}
