package cistern

import (
	"log/slog"
	"time"
)

// health is what the pool remembers of failed checks.
type health struct {
	err      error // the latest failure of Validate or Reset
	failedAt instant
	rounds   uint64 // times that all idle entries were validated side by side
	roundAt  instant

	// While every validation fails, each round would destroy all that MinIdle's
	// refill has created, so the refill pauses.
	badRounds int // started by a failure since a validation last passed
	refillAt  instant
}

// A round after every discard would make emptying a pool quadratic. So with more
// than smallRound entries idle there is one in each roundPause, and the rest of
// the work falls to the next loan or sweep.
const (
	smallRound = 128
	roundPause = time.Second
)

// vouch notes that e is known to be healthy.
func (p *Pool[T]) vouch(e *entry[T], now instant) {
	e.checkedAt, e.trust, e.unused = now, p.trust, true
}

// checkEnded takes in the result of Factory.Validate or Factory.Reset.
func (p *Pool[T]) checkEnded(c *call[T], err error, now instant) {
	e := c.entry
	switch {
	case p.closed:
		p.destroy(e, ReasonClosed, now)
	case err != nil || c.stuck:
		reason := ReasonUnhealthy
		if c.kind == resetting {
			reason = ReasonResetFailed
		}
		p.destroy(e, reason, now)
		if !c.stuck { // or it was reported when it got stuck
			p.checkFailed(c, err, now)
		}
	case c.kind == resetting:
		p.put(e, ready, now)
	default:
		p.health.badRounds = 0
		p.vouch(e, now)
		if c.background {
			p.put(e, keptAlive, now)
		} else {
			p.put(e, validated, now)
		}
	}
}

func (p *Pool[T]) checkFailed(c *call[T], err error, now instant) {
	p.health.err, p.health.failedAt = err, now
	p.noteFailure(slog.LevelWarn, "a resource failed its check", err, now)
	if c.kind == resetting {
		return
	}
	p.distrust()
	// A failure within a round starts no other, or a Validate that always fails
	// would chase MinIdle's refill for ever.
	if c.round == p.health.rounds {
		if p.health.badRounds++; p.health.badRounds > 1 {
			p.health.refillAt = now + roundPause
		}
		p.validateIdle(now)
	}
	// The other validations may fail as slowly, so waiters get creates as well.
	p.lanes[validating].giveUp()
}

// distrust has every resource validated before its next loan.
func (p *Pool[T]) distrust() {
	p.trust++
	p.settle()
}

func (p *Pool[T]) distrustAfterDiscard(now instant) {
	if p.factory.Validate == nil {
		return
	}
	p.distrust()
	if h := &p.health; p.idle.frozen() <= smallRound || h.rounds == 0 || now-h.roundAt >= roundPause {
		p.validateIdle(now)
	} else {
		p.sweepBy(now + roundPause)
	}
}

// validateIdle starts a round: one after another, finding n dead resources
// would take n times CheckTimeout.
func (p *Pool[T]) validateIdle(now instant) {
	p.drainIdle(func(e *entry[T]) { p.keepAlive(e, now) })
	p.health.rounds++
	p.health.roundAt = now
}

func (p *Pool[T]) keepAlive(e *entry[T], now instant) {
	p.start(validating, e, nil, now).background = true
}
