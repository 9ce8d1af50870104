// Package pace decides when a create may start: a slow start while creates
// succeed, and a backoff while they fail.
package pace

import (
	"time"

	"github.com/cistern/cistern/internal/clock"
)

const (
	// A short spike is over before the first creates finish, and so costs only those.
	// Lasting demand widens the window fivefold in each round.
	firstWindow = 10
	widening    = 4

	firstPause  = 10 * time.Millisecond
	callerPause = 200 * time.Millisecond // the longest pause while callers keep coming
	refillPause = 5 * time.Second        // the longest pause for creates that nobody waits for
	memory      = 2 * refillPause        // how long a failure says anything about the next create

	// The minimum wait before a create counts as hanging. It is just over a round
	// figure, so that a create of one second does not.
	minPatience = time.Second + time.Millisecond
)

// A Pacer paces one pool's creates. The zero Pacer is that of a new pool.
type Pacer struct {
	fixed     int // Config.MaxConcurrentCreates, which replaces the slow start
	widened   int // added to firstWindow
	typical   clock.Typical
	succeeded bool          // ever
	cutShort  time.Duration // added to minPatience
	streak    streak
}

// A streak is the creates that have failed in a row.
type streak struct {
	failures int
	err      error // the latest
	failedAt clock.Instant
	ceiling  int // the resources that existed then, which may be all that the server admits
	pause    time.Duration
	triedAt  clock.Instant
}

// Init sets a fixed cap on the creates that run at once; 0 keeps the slow start.
func (p *Pacer) Init(fixed int) { p.fixed = fixed }

// Activity is what the pool is doing as it asks.
type Activity struct {
	Places  int // resources in any state, those being created too
	Running int // creates that are not stuck
	Fresh   int // creates that are not yet hanging
}

// Allowance returns how many creates may start now. If a backoff's pause holds back
// a retry, it also returns when that is over, and otherwise Never.
func (p *Pacer) Allowance(now clock.Instant, a Activity, forCaller bool) (n int, retryAt clock.Instant) {
	n, retryAt = max(0, firstWindow+p.widened-a.Fresh), clock.Never
	if s := &p.streak; p.BackingOff(now) {
		due := s.triedAt + s.pause
		if forCaller {
			due = min(due, s.triedAt+callerPause)
		}
		// Replacing a resource asks no more of the server than it has already granted.
		// A retry is the one create beyond that.
		granted := max(0, s.ceiling-a.Places)
		if n = min(n, granted); now < due {
			retryAt = due
		} else if n == granted {
			n++
		}
	} else if p.fixed > 0 {
		n = p.fixed
	}
	if p.fixed > 0 {
		n = max(0, min(n, p.fixed-a.Running))
	}
	return n, retryAt
}

// AtCap reports whether the fixed cap forbids another create.
func (p *Pacer) AtCap(a Activity) bool { return p.fixed > 0 && a.Running >= p.fixed }

// An Attempt says what is expected of a create.
type Attempt int

// The kinds of attempt.
const (
	Ordinary    Attempt = iota
	Replacement         // in a backoff, but within what the server has granted before
	Retry               // in a backoff, and likely to fail as the others did
)

// Started notes a create, beside the given number of other places.
func (p *Pacer) Started(now clock.Instant, places int) Attempt {
	s := &p.streak
	switch {
	case !p.BackingOff(now):
		return Ordinary
	case places < s.ceiling:
		return Replacement
	}
	s.triedAt, s.pause = now, min(2*s.pause, refillPause)
	return Retry
}

// Succeeded notes a create that has brought the pool to the given number of resources,
// with so many other creates running. It ends a backoff if it was a retry, or shows that
// the server admits more than before.
func (p *Pacer) Succeeded(a Attempt, took time.Duration, resources, running int) {
	p.typical.Observe(took)
	p.succeeded, p.cutShort = true, 0
	// The running creates count too, as a pool whose resources serve one loan each has few others.
	p.widened = min(p.widened, (resources+running)*widening) + widening
	if s := &p.streak; s.failures == 1 || a == Retry || (a == Ordinary && resources > s.ceiling) {
		*s = streak{}
	} else {
		s.ceiling = max(s.ceiling, resources)
	}
}

// Failed notes a create that failed while the pool had the given number of resources.
func (p *Pacer) Failed(now clock.Instant, err error, resources int) {
	s := &p.streak
	if p.Err(now) == nil {
		*s = streak{}
	}
	if !p.BackingOff(now) {
		s.triedAt, s.pause = now, firstPause
	}
	s.failures++
	s.err, s.failedAt, s.ceiling, p.widened = err, now, resources, 0
}

// CutShort notes that the latest attempt was canceled as hanging. It may only have
// been slow, so the next ones get a little longer.
func (p *Pacer) CutShort() { p.cutShort = min(p.cutShort+time.Second, 2*time.Second) }

// Rest notes that nobody needs a resource, so that the next demand starts slowly.
func (p *Pacer) Rest() { p.widened = 0 }

// Forgive forgets the failures, as the factory has changed.
func (p *Pacer) Forgive() { p.streak = streak{} }

// Err returns the latest error, if creates are failing.
func (p *Pacer) Err(now clock.Instant) error {
	if now-p.streak.failedAt >= memory {
		return nil
	}
	return p.streak.err
}

// BackingOff is false after a single failure, which should delay nobody.
func (p *Pacer) BackingOff(now clock.Instant) bool { return p.streak.failures > 1 && p.Err(now) != nil }

// Typical returns how long a create takes, and whether any has succeeded yet.
func (p *Pacer) Typical() (time.Duration, bool) { return p.typical.Get(), p.succeeded }

// Patience returns the age from which a create counts as hanging.
func (p *Pacer) Patience() time.Duration {
	return max(minPatience+p.cutShort, clock.Times(3, p.typical.Get()))
}

// Reliance returns for how long a new caller counts on a running create. In a
// backoff that is short, so that retries go on even if they hang.
func (p *Pacer) Reliance(now clock.Instant) time.Duration {
	if p.BackingOff(now) {
		return callerPause
	}
	return p.Patience()
}
