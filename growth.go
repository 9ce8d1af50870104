package cistern

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"
)

const (
	// Slow start: a short spike is over before the first creates finish and so
	// costs only those, while lasting demand widens the window fivefold a round.
	firstWindow = 10
	widening    = 4

	firstBackoff  = 10 * time.Millisecond
	callerBackoff = 200 * time.Millisecond // the longest pause while callers keep coming
	refillBackoff = 5 * time.Second        // the longest pause for MinIdle alone
)

// throttle paces creates: a slow start while they succeed, a backoff while they
// fail. The zero throttle is that of a healthy pool at rest.
type throttle struct {
	widened  int   // added to firstWindow
	failures int   // in a row
	err      error // the latest of them
	failedAt instant
	pause    time.Duration
	lastTry  instant
}

// backingOff is false after a single failure, which should delay nobody.
func (t *throttle) backingOff() bool { return t.failures > 1 }

// mayCreate reports whether a create may start now. If only the backoff forbids
// it, the housekeeper dispatches again when that is over.
func (p *Pool[T]) mayCreate(forCaller bool, now instant) bool {
	t, window := &p.throttle, p.config.MaxConcurrentCreates
	if window == 0 && !t.backingOff() { // a backoff sets the pace itself, also if retries hang
		window = firstWindow + t.widened
	}
	if p.total >= p.maxSize || (window > 0 && p.lanes[creating].inTime() >= window) {
		return false
	}
	if !t.backingOff() {
		return true
	}
	retryAt := t.lastTry + t.pause
	if forCaller {
		retryAt = min(retryAt, t.lastTry+callerBackoff)
	}
	if now < retryAt {
		p.wakeBy(retryAt, now)
	}
	return now >= retryAt
}

// create is the one way in which a resource comes to exist.
func (p *Pool[T]) create(sponsor *waiter[T], now instant) {
	p.total++
	p.wanted = false
	e := &entry[T]{pool: p, era: p.era}
	e.traceFrom.Store(int64(-traceBurst))
	e.node.Value = e
	c := p.start(creating, e, sponsor, now)
	if t := &p.throttle; t.backingOff() {
		c.retry = true
		t.lastTry, t.pause = now, min(2*t.pause, refillBackoff)
	}
}

// createEnded takes in the result of Factory.New. late is set if the resource was
// made under a context that has ended, which may have taken the resource with it.
func (p *Pool[T]) createEnded(c *call[T], err, late error, now instant) {
	e, took := c.entry, now-c.started
	if err != nil {
		p.total--
		p.stats.createFailures++
	} else {
		p.stats.created++
		p.stats.createTime.record(took)
	}
	switch {
	case err == nil && late == nil:
		p.admit(e, took, now)
		return
	case err == nil && errors.Is(late, context.Canceled):
		p.destroy(e, ReasonClosed, now)
	case err == nil:
		p.destroy(e, ReasonLate, now)
		err = p.overdueError(creating)
	}
	if !c.stuck { // or it was reported when it got stuck
		p.createFailed(c, err, now)
	}
}

func (p *Pool[T]) admit(e *entry[T], took time.Duration, now instant) {
	p.typicalCreate.observe(took)
	p.throttle = throttle{widened: min(p.throttle.widened+widening, p.total*widening)}

	e.createdAt, e.movedAt, e.expiresAt, e.renewAt = now, now, Never, Never
	if life := p.config.MaxLifetime; life != Never {
		// The least jitter covers the housekeeper's lateness.
		life -= life/sweepsPerLimit + rand.N(life/10-life/sweepsPerLimit+1)
		e.expiresAt = add(now, life)
		e.renewAt = e.expiresAt - min(3*p.typicalCreate.get(), life/2)
	}
	p.vouch(e, now)
	p.idle.reserve(p.total)
	p.put(e, created, now)
}

func (p *Pool[T]) createFailed(c *call[T], err error, now instant) {
	if p.closed || c.entry.era != p.era {
		return // nobody wants what it was making
	}
	t := &p.throttle
	if !t.backingOff() {
		t.lastTry, t.pause = now, firstBackoff
	}
	t.failures++
	t.err, t.failedAt, t.widened = err, now, 0
	p.noteFailure(slog.LevelWarn, "creating a resource failed", err, now)

	p.answerWarming(err)
	if w := p.firstWaiter(now); w != nil && p.queue.Len() > p.awaitedCalls() {
		p.fail(w, createFailed, now)
	}
	if c.retry {
		p.failIfHopeless(now)
	}
}

// failIfHopeless gives every waiter the factory's last error if creates keep
// failing and there is no resource that could come back.
func (p *Pool[T]) failIfHopeless(now instant) {
	if !p.throttle.backingOff() || p.queue.Len() == 0 || p.maxSize == 0 {
		return
	}
	if p.loans.Len()+p.idle.frozen()+p.checksInTime() == 0 {
		p.failAll(createFailed, now)
		p.wanted = true
	}
}

// refill creates what MinIdle and callers of Warm ask for.
func (p *Pool[T]) refill(now instant) {
	creates := &p.lanes[creating]
	if p.warming.Len() > 0 {
		missing := min(max(1, p.config.MinIdle), p.maxSize) - (p.total - creates.running() - p.lanes[destroying].running())
		if missing <= 0 {
			p.answerWarming(nil)
		}
		for missing > creates.inTime() && p.mayCreate(true, now) {
			p.create(p.warming.Front().Value, now)
		}
	}

	if now < p.health.refillAt {
		p.wakeBy(p.health.refillAt, now)
		return
	}
	// Fast entries are lent unseen, so MinIdle has to be met without them.
	short := func() bool {
		coming := creates.running() + p.checksInTime()
		return p.total < p.maxSize && max(0, p.idle.frozen()+coming-p.queue.Len()) < p.minIdle()
	}
	if short() {
		p.settle()
	}
	for short() && p.mayCreate(false, now) {
		p.create(nil, now)
	}
}
