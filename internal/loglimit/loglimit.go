// Package loglimit keeps a failure that repeats from flooding the log.
package loglimit

import (
	"time"

	"github.com/cistern/cistern/internal/clock"
)

// Pause is the least time between two lines with the same message.
const Pause = 30 * time.Second

// A Limiter remembers the messages that were logged. The zero Limiter is ready for use.
type Limiter struct{ messages map[string]message }

type message struct {
	quietUntil clock.Instant
	suppressed int
}

// Allow reports whether text may be logged now, and if so, how often it was
// suppressed since it was last logged.
func (l *Limiter) Allow(text string, now clock.Instant) (ok bool, suppressed int) {
	if l.messages == nil {
		l.messages = map[string]message{}
	}
	m := l.messages[text]
	if now < m.quietUntil {
		l.messages[text] = message{m.quietUntil, m.suppressed + 1}
		return false, 0
	}
	l.messages[text] = message{quietUntil: clock.Add(now, Pause)}
	return true, m.suppressed
}
