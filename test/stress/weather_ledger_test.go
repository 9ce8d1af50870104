package stress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cistern/cistern"
)

// The four properties that the weather test is for, and the other promises that
// its ledger can see.
const (
	noNeedlessWait  = "nobody waits while a resource is ready"
	noNeedlessError = "nobody gets the factory's error while something else could serve them"
	boundedCreates  = "creates stay within a small multiple of the callers, plus a trickle"
	boundedChecks   = "checks stay within a small multiple of the callers, plus a trickle"
	harmlessChecks  = "nothing healthy is destroyed on account of the pool's own checks"
	fullRecovery    = "soon after the weather clears, service is as good as if it had never been bad"

	limitHolds    = "the limit holds"
	leavesOnTime  = "a caller leaves on time"
	nothingStale  = "nothing stale is lent"
	controlsWork  = "Ping, Refresh and Shutdown do what they say"
	longAgo       = -time.Hour
	checksTrusted = time.Second // the default ValidateAfter
)

type set[V comparable] map[V]struct{}

// A day is one run of a draw. Its ledger is kept by the factory and the callers,
// so it takes the pool's word for nothing.
type day struct {
	*draw
	weather []spell // none on a calm day
	start   time.Time
	dice    *dice

	mu           sync.Mutex
	now          time.Duration // of the latest event
	clearAt      time.Duration
	checksDoneAt time.Duration // when the backend's queue of checks will be empty

	links          set[*link] // from the end of New to the end of Destroy
	serviceable    set[*link] // those of them that are not being destroyed
	idle           set[*link]
	attempts       set[*attempt]
	made           int
	checking       int
	waiting        int
	createsFailing bool
	retries        int   // failed creates that the successful ones still make up for
	deserved       int64 // failed checks that were the weather's doing

	nextRound  time.Duration
	doubtedAt  time.Duration // the latest failure of a use, a check or a reset
	provenAt   time.Duration // the latest success of a create or a check
	lentAt     time.Duration
	refreshed  struct{ called, returned time.Duration }
	turnedAway []error // the factory's errors that callers got at this instant, before their time was up

	creates, checks allowance
	outcomes        []outcome
	journal
}

func newDay(w *draw, weather []spell) *day {
	size := float64(w.config.MaxSize)
	d := &day{
		draw: w, weather: weather, start: time.Now(), dice: newDice(w.seed, 1), clearAt: w.lastSpellEnds(),
		links: set[*link]{}, serviceable: set[*link]{}, idle: set[*link]{}, attempts: set[*attempt]{},
		doubtedAt: longAgo, provenAt: longAgo,
		// The trickle is five retries a second, and twice what lifetimes and keep-alive checks call for.
		creates: allowance{burst: 3*size + 20, trickle: 5 + 2*size/w.life().Seconds()},
		checks:  allowance{burst: 3*size + 20, trickle: 5 + 2*size/(2*time.Minute).Seconds()},
	}
	d.refreshed.called = longAgo
	return d
}

// event changes the ledger. synctest's clock moves only when every goroutine is
// blocked, so the first event of an instant finds the ledger as the pool left it
// at rest, and judges that first.
func (d *day) event(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now := time.Since(d.start); now > d.now {
		d.judgeWaits()
		d.judgeErrors()
		d.creates.earn((now - d.now).Seconds() * d.creates.trickle)
		d.checks.earn((now - d.now).Seconds() * d.checks.trickle)
		d.now = now
	}
	change()
	row := d.row(d.now)
	row.links, row.waiting = len(d.links), d.waiting
}

func (d *day) fault(promise, format string, args ...any) {
	d.record(promise, "at "+brief(d.now)+", "+fmt.Sprintf(format, args...))
}

// An allowance bounds the pool's calls over every stretch of time, not only in total.
type allowance struct{ burst, trickle, owed float64 }

func (a *allowance) earn(calls float64) { a.owed = max(0, a.owed-calls) }

// spend reports whether another call is allowed while so many callers wait.
func (a *allowance) spend(waiting int) bool {
	a.owed++
	return a.owed <= a.burst+2*float64(waiting)
}

// justify allows for so many more creates and checks.
func (d *day) justify(calls float64) {
	d.creates.earn(calls)
	d.checks.earn(calls)
}

func (d *day) createBegan(try *attempt) {
	d.attempts[try] = struct{}{}
	d.row(d.now).creates++
	if n := len(d.links) + len(d.attempts); n > d.config.MaxSize {
		d.fault(limitHolds, "%d resources exist", n)
	}
	if !d.creates.spend(d.waiting) {
		d.fault(boundedCreates, "they are %.0f ahead of three for each caller and %.0f a second", d.creates.owed, d.creates.trickle)
	}
}

func (d *day) createEnded(try *attempt, l *link) {
	delete(d.attempts, try)
	if d.createsFailing = l == nil || l.expires < d.now; d.createsFailing {
		d.row(d.now).failedCreates++
	}
	// Where some creates get through, a few more attempts are the price of each.
	if !d.createsFailing {
		d.retries = min(d.retries+4, 4*d.config.MaxSize)
	} else if d.retries > 0 {
		d.retries--
		d.creates.earn(1)
	}
	if try.troubled && d.config.MaxSize == 1 { // the only create is the oldest, which is never cut short
		d.clearAt = max(d.clearAt, d.now)
	}
	if l != nil {
		d.made++
		l.id, d.provenAt = d.made, d.now
		d.links[l], d.serviceable[l], d.idle[l] = struct{}{}, struct{}{}, struct{}{}
	}
}

func (d *day) checkBegan(l *link) {
	delete(d.idle, l)
	d.checking++
	d.row(d.now).checks++
	if !d.checks.spend(d.waiting) {
		d.fault(boundedChecks, "they are %.0f ahead of three for each caller and %.0f a second", d.checks.owed, d.checks.trickle)
	}
}

func (d *day) checkEnded(l *link, began time.Duration, err error, troubled bool) {
	d.checking--
	d.cameBack(l, err)
	if err == nil {
		l.checkedAt, d.provenAt = began, d.now
		return
	}
	d.row(d.now).failedChecks++
	if !troubled {
		return
	}
	// While checks fail, the pool may check and replace all that it has now and then.
	if d.deserved++; d.now >= d.nextRound {
		d.nextRound = d.now + 3*time.Second
		d.justify(float64(d.config.MaxSize))
	}
}

// cameBack is the end of a use, a check or a reset.
func (d *day) cameBack(l *link, err error) {
	if err == nil {
		d.idle[l] = struct{}{}
		return
	}
	delete(d.idle, l)
	d.doubtedAt = d.now
}

func (d *day) destroyBegan(l *link) {
	delete(d.idle, l)
	delete(d.serviceable, l)
	d.row(d.now).destroys++
}

func (d *day) lent(l *link) {
	delete(d.idle, l)
	d.lentAt = d.now
	l.uses++
	switch {
	case d.now > l.expires:
		d.fault(nothingStale, "resource %d is lent, which expired at %v", l.id, brief(l.expires))
	case l.uses > cmp.Or(d.config.MaxUses, l.uses):
		d.fault(nothingStale, "resource %d is lent %d times", l.id, l.uses)
	case l.born < d.refreshed.called && d.now > d.refreshed.returned:
		d.fault(nothingStale, "resource %d is lent, which is older than a Refresh that succeeded", l.id)
	}
}

// ready reports whether no promise stands in the way of lending l now.
func (d *day) ready(l *link) bool {
	trustedAt := l.checkedAt
	if d.config.TrustUse {
		trustedAt = max(trustedAt, l.usedAt)
	}
	young := d.now-l.born < scaled(l.expires-l.born, 0.9) // the jitter may take the last tenth
	return young && l.checkedAt > d.doubtedAt && d.now-trustedAt < cmp.Or(d.config.ValidateAfter, checksTrusted)
}

func (d *day) judgeWaits() {
	if d.waiting == 0 || len(d.idle) == 0 {
		return
	}
	if d.checking+len(d.attempts) == 0 {
		d.fault(noNeedlessWait, "%d wait beside %d idle resources, and no check or create is under way", d.waiting, len(d.idle))
	}
	for l := range d.idle {
		if d.ready(l) {
			d.fault(noNeedlessWait, "%d wait beside resource %d, which was found good at %v", d.waiting, l.id, brief(l.checkedAt))
			return
		}
	}
}

// failed takes in a failed acquire that lasted so long.
func (d *day) failed(err error, waited time.Duration) {
	var failure *cistern.AcquireError
	switch {
	case !errors.As(err, &failure):
		d.fault("errors name the cause", "an acquire fails with a %T: %v", err, err)
	case errors.Is(err, cistern.ErrClosed):
		d.fault(controlsWork, "a caller who came before Shutdown gets: %v", err)
	case waited >= min(d.deadline, d.maxWait), errors.Is(failure.Cause, cistern.ErrExhausted), errors.Is(err, cistern.ErrBroken):
	case errors.Is(failure.Cause, cistern.ErrTimeout), errors.Is(failure.Cause, context.Canceled):
		d.fault(leavesOnTime, "a caller leaves early with: %v", err)
	default:
		d.turnedAway = append(d.turnedAway, err)
	}
}

func (d *day) judgeErrors() {
	if len(d.turnedAway) == 0 {
		return
	}
	if hope := d.hope(); hope != "" {
		d.fault(noNeedlessError, "though %s, a caller gets: %v", hope, d.turnedAway[0])
	}
	d.turnedAway = nil
}

// hope names a reason for which a caller should have been left to wait, if there is one.
func (d *day) hope() string {
	if d.config.RetryCreates {
		return "RetryCreates is set"
	}
	if d.now-d.lentAt >= 5*time.Second {
		return ""
	}
	for l := range d.serviceable {
		if l.born < d.now {
			return fmt.Sprintf("%d resources exist and one was lent at %v", len(d.serviceable), brief(d.lentAt))
		}
	}
	for try := range d.attempts {
		if try.hopeful && !try.troubled && try.began < d.now && d.now-try.began < time.Second {
			return fmt.Sprintf("a good create is under way since %v, when none was failing", brief(try.began))
		}
	}
	return ""
}
