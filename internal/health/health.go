// Package health decides which resources need a check, and how many checks may
// run at once.
//
// A discard or a failed check withdraws the trust in every resource. Only a failed
// check starts a round, in which the idle resources are checked in the background.
// Checks are limited so that they do not queue at the backend until they time out,
// which would destroy healthy resources.
package health

import (
	"math"
	"time"

	"github.com/cistern/cistern/internal/clock"
)

const (
	firstWindow = 10 // checks at once, until their times show that the backend takes more
	widening    = 4

	// Rounds that keep recurring find little, so the pause between them doubles.
	firstRoundPause = time.Second
	lastRoundPause  = time.Minute

	refillPause = time.Second
)

// A Record is what is known of one resource's health.
type Record struct {
	checkedAt clock.Instant
	doubts    uint64
}

// CheckedAt returns when the resource was created or last passed a check.
func (r *Record) CheckedAt() clock.Instant { return r.checkedAt }

// A Check is what the monitor needs to know of a check when it ends.
type Check struct {
	started  clock.Instant
	among    int // the checks that were running once it had started
	answers  uint64
	discards uint64
	rounds   uint64
	inRound  bool
}

// A Monitor watches the health of one pool's resources.
type Monitor struct {
	timeout, keepAlive time.Duration

	doubts   uint64 // discards and failed checks
	discards uint64

	window     int
	typical    clock.Mean
	answers    uint64        // checks that ended before their time limit
	answeredAt clock.Instant // when a check last ended before its time limit
	silentAt   clock.Instant // when a check timed out, with no answer during or since it

	failing                bool          // no check has passed since one failed
	failingSince, failedAt clock.Instant // the first and the latest of those failures
	refillAt               clock.Instant

	rounds      uint64
	inRound     bool
	roundAt     clock.Instant
	roundPause  time.Duration
	keepAliveAt clock.Instant // the earliest start of the next keep-alive check
}

// Init readies a monitor for checks with the given time limit and interval.
func (m *Monitor) Init(timeout, keepAlive time.Duration) {
	*m = Monitor{timeout: timeout, keepAlive: keepAlive, window: firstWindow, answeredAt: -1, silentAt: clock.Never}
}

// Vouch notes that a resource is known to be healthy now.
func (m *Monitor) Vouch(r *Record, now clock.Instant) { *r = Record{now, m.doubts} }

// Doubts reports whether another resource was found broken since r was vouched for.
func (m *Monitor) Doubts(r *Record) bool { return r.doubts != m.doubts }

// Discarded notes that a holder found a resource broken.
func (m *Monitor) Discarded() {
	m.doubts++
	m.discards++
}

// Begin notes a check that starts beside the given number of others.
func (m *Monitor) Begin(now clock.Instant, running int) Check {
	if running == 0 {
		m.window = min(m.window, firstWindow)
	}
	return Check{started: now, among: running + 1, answers: m.answers, discards: m.discards, rounds: m.rounds, inRound: m.inRound}
}

// Passed notes a check that passed. It reports whether that proves anything, which
// it does not if a discard came after it began.
func (m *Monitor) Passed(c Check, now clock.Instant) bool {
	if fits := m.answered(c, now); fits > c.among {
		m.window = max(m.window, min(fits, m.window+widening, c.among*(1+widening)))
	}
	m.typical.Observe(now - c.started)
	m.failing = false
	return c.discards == m.discards
}

// answered returns how many checks fit into three quarters of the time limit, and
// narrows the window to that. At worst the backend answers one check at a time. So
// if n checks took a certain time, twice as many take at most twice as long. Only
// a pass widens the window, as a failure may not have reached the backend at all.
func (m *Monitor) answered(c Check, now clock.Instant) (fits int) {
	m.answeredAt, m.silentAt = now, clock.Never
	m.answers++
	inTime := func(checks int) int {
		return int(min(math.Ceil(float64(checks)*0.75*float64(m.timeout)/float64(max(1, now-c.started))), math.MaxInt32))
	}
	if most := inTime(c.among); most <= c.among {
		m.window = min(m.window, most)
	}
	// It may have got ahead of the checks beside it, so only those that were answered count.
	return inTime(min(c.among, int(m.answers-c.answers)))
}

// Failed notes a check that failed, of a resource created at the given instant.
// It reports whether a round starts.
func (m *Monitor) Failed(c Check, timedOut bool, createdAt, now clock.Instant) (round bool) {
	m.doubts++
	m.failedAt = now
	if !timedOut {
		m.answered(c, now)
	} else if m.answeredAt <= c.started {
		m.silentAt = now
	}

	// If the replacements fail too, refilling MinIdle at once would only feed the checks.
	if !m.failing {
		m.failing, m.failingSince = true, now
	} else if createdAt >= m.failingSince && now >= m.refillAt {
		m.refillAt = now + refillPause
	}

	since := now - m.roundAt
	if c.inRound || c.rounds != m.rounds || since < m.roundPause {
		return false
	}
	if since >= 2*lastRoundPause {
		m.roundPause = 0
	}
	m.rounds++
	m.inRound, m.roundAt, m.roundPause = true, now, min(max(firstRoundPause, 2*m.roundPause), lastRoundPause)
	return true
}

// FailingSince reports whether a caller who arrived at the given instant should stop
// counting on checks: the latest has failed since, or got no answer at all.
func (m *Monitor) FailingSince(arrived clock.Instant) bool {
	return m.failing && (m.failedAt >= arrived || m.silentAt != clock.Never)
}

// RefillAt returns the instant before which MinIdle is not to be refilled.
func (m *Monitor) RefillAt() clock.Instant { return m.refillAt }

// Typical returns how long a check takes that passes.
func (m *Monitor) Typical() time.Duration { return m.typical.Get() }

// MayCheck reports whether a check for a caller may start beside those running. If
// not, it also returns when to ask again, should no check end before that.
func (m *Monitor) MayCheck(now clock.Instant, running int) (bool, clock.Instant) {
	return m.within(m.window, now, running)
}

// MayCheckIdle is MayCheck for a background check of one of the idle resources,
// and notes its start. These leave half of the window to callers.
func (m *Monitor) MayCheckIdle(now clock.Instant, running, idle int) (bool, clock.Instant) {
	if !m.inRound && now < m.keepAliveAt {
		return false, m.keepAliveAt
	}
	ok, again := m.within((m.window+1)/2, now, running)
	if ok && !m.inRound {
		// Keep-alive checks that fall due together are spread over a twentieth of their interval.
		m.keepAliveAt = clock.Add(now, m.keepAlive/20/time.Duration(idle))
	}
	return ok, again
}

// NoneListed notes that no idle resource is waiting for a background check.
func (m *Monitor) NoneListed() { m.inRound = false }

// within lifts the window when a check has timed out and the next ones get no answer
// either. The backend has then moved or gone, and finding its dead resources a few
// at a time would take a time limit for each few.
func (m *Monitor) within(window int, now clock.Instant, running int) (bool, clock.Instant) {
	lifted := clock.Add(m.silentAt, max(clock.Times(3, m.Typical()), m.timeout/25))
	switch {
	case running < window:
		return true, clock.Never
	case now < lifted:
		return false, lifted
	}
	return now-lifted < m.timeout, clock.Never
}
