package cistern

import (
	"context"
	"log/slog"
	"time"
)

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

// A leak is an overdue loan that a sweep has found, for the first time or to reclaim.
type leak struct {
	openLoan
	first, reclaimed bool
}

func (p *Pool[T]) reportLeaks(leaks []leak) {
	for _, l := range leaks {
		loan := Loan{Held: l.held, Stack: l.stack.String()}
		level, message := slog.LevelWarn, "a loan is overdue and may have leaked"
		if l.reclaimed {
			level, message = slog.LevelError, "a leaked loan was reclaimed and its resource destroyed"
		}
		p.log(level, message, slog.Duration("held", loan.Held), slog.String("stack", loan.Stack))
		if observe := p.config.Observer.Leaked; observe != nil && l.first {
			observe(LeakEvent{Pool: p.config.Name, Loan: loan})
		}
	}
}

func (p *Pool[T]) logReturn(held time.Duration, borrowedAt stack) {
	p.log(slog.LevelWarn, "an overdue loan came back", slog.Duration("held", held), slog.String("stack", borrowedAt.String()))
}
