package cistern

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cistern/cistern/internal/calls"
	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/human"
	"github.com/cistern/cistern/internal/lifespan"
	"github.com/cistern/cistern/internal/pace"
	"github.com/cistern/cistern/internal/quota"
)

// checkFor starts the checks that need callers are waiting for, and returns how many
// of those callers can count on a check or a reset.
func (p *Pool[T]) checkFor(need int, now instant) int {
	forCheck, forReset := p.checkPatience(now)
	oldest, _ := p.queue.Tickets()
	checks := &p.jobs.validations
	p.keeper.wakeBy(checks.Age(now, forCheck, oldest))
	p.keeper.wakeBy(p.jobs.resets.Age(now, forReset, oldest))

	for need > checks.Expected() && p.stock.FirstDue() != nil && p.mayCheck(now) {
		p.validate(p.stock.FirstDue().Value, true, now)
	}
	coming := p.jobs.resets.Expected()
	if first := p.queue.Oldest(); first == nil || !p.health.FailingSince(first.Arrived()) {
		if coming += checks.Expected(); checks.Fresh() > 0 {
			coming += p.stock.Resting() // their checks follow
		}
	}
	return coming
}

// checkPatience returns how long a check and a reset are worth waiting for: until a
// create would have been quicker.
func (p *Pool[T]) checkPatience(instant) (forCheck, forReset time.Duration) {
	create, _ := p.pacer.Typical()
	forReset = max(create, min(p.config.CheckTimeout/100, 10*time.Millisecond))
	return max(forReset, clock.Times(3, p.health.Typical())), forReset
}

func (p *Pool[T]) mayCheck(now instant) bool {
	ok, again := p.health.MayCheck(now, p.jobs.validations.Live())
	p.keeper.wakeBy(again)
	return ok
}

// checkIdle starts the background checks that are listed and allowed.
func (p *Pool[T]) checkIdle(now instant) {
	for it := p.stock.FirstToCheck(); it != nil; it = p.stock.FirstToCheck() {
		ok, again := p.health.MayCheckIdle(now, p.jobs.validations.Live(), p.capacity.places())
		if p.keeper.wakeBy(again); !ok {
			return
		}
		p.validate(it.Value, false, now)
	}
	p.health.NoneListed()
}

// checkPassedOver readies one entry that has missed its turn in rotation because it
// needs a check. So there is at most one such check for each loan.
func (p *Pool[T]) checkPassedOver(now instant) {
	if it := p.stock.FirstDue(); it != nil && p.config.ValidateAfter != Always && p.mayCheck(now) {
		p.validate(it.Value, false, now)
	}
}

// validate starts a check of e, for the callers in the queue or in the background.
func (p *Pool[T]) validate(e *entry[T], forCallers bool, now instant) *job[T] {
	j := &job[T]{kind: validating, entry: e, check: p.health.Begin(now, p.jobs.validations.Live())}
	if p.queue.Demand() > 0 {
		patience, _ := p.checkPatience(now)
		p.keeper.wakeBy(clock.Add(now, patience))
	}
	return p.launch(j, forCallers, now)
}

// checkEnded takes in the result of Factory.Validate or Factory.Reset.
func (p *Pool[T]) checkEnded(j *job[T], err error, now instant) {
	e, outcome := j.entry, j.call.Outcome()
	if err != nil && !outcome.Canceled {
		p.counters.checkFailed(err, now)
	}
	switch {
	case outcome.Canceled:
		p.destroy(e, p.history.reason, now)
	case err == nil && j.kind == resetting:
		e.used = false
		p.put(e, false, now)
	case err == nil:
		proven := p.health.Passed(j.check, now)
		if proven {
			p.vouch(e, now)
		}
		p.put(e, proven, now)
	case j.kind == resetting:
		p.destroy(e, ReasonResetFailed, now)
	default:
		if p.destroy(e, ReasonUnhealthy, now); !outcome.Overdue { // or the housekeeper has done this
			p.validationFailed(j, now)
		}
	}
}

// vouch notes that e is known to be healthy.
func (p *Pool[T]) vouch(e *entry[T], now instant) {
	p.health.Vouch(&e.health, now)
	e.proven, e.checkedLoans = p.history.next(), e.item.Loans()
	if p.factory.Validate == nil {
		e.item.TrustUntil(Never)
	} else {
		e.item.TrustUntil(clock.Add(now, p.config.ValidateAfter))
	}
}

func (p *Pool[T]) validationFailed(j *job[T], now instant) {
	p.stock.Recall(now)
	if p.health.Failed(j.check, j.call.Outcome().Overdue, j.entry.life.Born(), now) {
		for _, it := range p.stock.Idle(now) {
			p.stock.ListForCheck(it)
		}
	}
}

// distrust has every resource validated before its next loan.
func (p *Pool[T]) distrust(now instant) {
	if p.factory.Validate != nil {
		p.stock.Recall(now)
		p.health.Discarded()
	}
}

// createFor starts the creates that need callers are waiting for.
func (p *Pool[T]) createFor(need int, now instant) {
	creates := &p.jobs.creates
	oldest, _ := p.queue.Tickets()
	p.keeper.wakeBy(creates.Age(now, p.pacer.Reliance(now), oldest))
	if need <= 0 {
		return
	}
	// A caller who waits although successors are on their way shows that they are too few.
	coming := max(0, creates.Expected()-p.jobs.successors) + creates.Overdue()
	// Until a create has succeeded, a slow factory cannot be told from a hanging one, so
	// it is not asked twice for the same caller.
	missing, stalled := need-coming, p.stalled(now)
	if _, known := p.pacer.Typical(); stalled && (known || p.queue.Len() > coming) {
		missing = max(missing, 1) // a fresh attempt may not hang
	}
	if missing > 0 && p.create(missing, forCallers, nil, now) < missing {
		p.makeRoom(missing, stalled, now)
	}
	if p.pacer.BackingOff(now) && creates.Expected()+creates.Overdue() == 0 && p.nothingExists(now) && !p.config.RetryCreates {
		if likely, _ := p.prospects(-1, now); !likely {
			p.turnAway(now)
		}
	}
}

// stalled reports whether creates are running, and all of them hang.
func (p *Pool[T]) stalled(now instant) bool {
	youngest := p.jobs.creates.Youngest()
	if youngest == nil {
		return false
	}
	at := clock.Add(youngest.Started(), p.pacer.Patience())
	if now < at {
		p.keeper.wakeBy(at)
	}
	return now >= at
}

// makeRoom cancels hanging creates that keep fresh ones from starting: one at a time
// while none succeeds, and as many as are missing once a later one has.
func (p *Pool[T]) makeRoom(missing int, stalled bool, now instant) {
	creates := &p.jobs.creates
	if p.capacity.room() > 0 && !p.pacer.AtCap(p.activity(now)) {
		return
	}
	for creates.Canceled() < missing {
		c := p.hangingCreate(now)
		if c == nil || (!creates.Overtaken(c) && (!stalled || creates.Canceled() > 0)) {
			return
		}
		p.abandon(c, now)
	}
}

// abandon cancels a hanging create to free its place.
func (p *Pool[T]) abandon(c *calls.Call[*job[T]], now instant) {
	err := fmt.Errorf("Factory.New was still hanging after %v, and was canceled to make room", human.Duration(now-c.Started()))
	p.noteFailure(slog.LevelWarn, creating.failure, err, now)
	if c == p.jobs.creates.Youngest() {
		p.pacer.CutShort()
	}
	p.keeper.wakeBy(p.jobs.creates.Cancel(c, now))
}

// hangingCreate returns a create that may be canceled to free its place, or nil.
func (p *Pool[T]) hangingCreate(now instant) *calls.Call[*job[T]] {
	return p.jobs.creates.Expendable(now - p.pacer.Patience())
}

func (p *Pool[T]) activity(instant) pace.Activity {
	return pace.Activity{Places: p.capacity.places(), Running: p.jobs.creates.Unstuck(), Fresh: p.jobs.creates.Fresh()}
}

// An urgency says who needs a create.
type urgency int

const (
	forCallers urgency = iota // those in the queue
	forOrder                  // one who waits in Warm, Refresh or Ping
	forLater                  // nobody yet, so it takes no place from another pool
)

// create is the one way in which a resource comes to exist. It starts up to n creates,
// as far as the pace and the capacity allow, and returns their number. predecessor
// is the entry that the new one is to replace, if any.
func (p *Pool[T]) create(n int, u urgency, predecessor *entry[T], now instant) (started int) {
	if n = min(n, p.capacity.room()); n <= 0 {
		return 0
	}
	allowed, retryAt := p.pacer.Allowance(now, p.activity(now), u != forLater)
	p.keeper.wakeBy(retryAt)
	for n = min(n, allowed); started < n; started++ {
		places := p.capacity.places()
		if !p.capacity.take(quota.Want{Places: n - started, Claim: p.member.claim(u, now)}, now) {
			break
		}
		e := &entry[T]{pool: p, ordered: p.history.next()}
		p.launch(&job[T]{kind: creating, entry: e, attempt: p.pacer.Started(now, places), predecessor: predecessor}, u == forCallers, now)
		p.queue.ForgetMiss()
		p.keeper.wakeBy(clock.Add(now, p.pacer.Reliance(now)))
	}
	return started
}

// refill creates what MinIdle asks for.
func (p *Pool[T]) refill(now instant) {
	if at := p.health.RefillAt(); now < at {
		p.keeper.wakeBy(at)
		return
	}
	lost, again := p.jobs.creates.Lost(now, p.pacer.Patience())
	p.keeper.wakeBy(again)
	missing := func() int {
		coming := p.jobs.creates.Running() - p.jobs.creates.Canceled() - lost + p.jobs.liveChecks()
		return min(p.capacity.room()+lost, p.minIdle(now)-max(0, p.stock.Spare()+coming-p.queue.Len()))
	}
	if missing() > 0 {
		p.stock.Recall(now) // some of those that circulate may be idle
		if n := missing(); p.create(n, forLater, nil, now) < n && lost > 0 {
			p.makeRoom(missing(), false, now)
		}
	}
}

func (p *Pool[T]) minIdle(instant) int { return min(p.config.MinIdle, p.capacity.maxSize()) }

// renew orders the successor of an entry that is in demand near the end of its life.
func (p *Pool[T]) renew(e *entry[T], now instant) {
	if p.phase == serving && e.ordered > p.history.retired && p.create(1, forLater, e, now) == 1 {
		e.life.SetOrdered(true)
		e.item.UseUp()
	}
}

var errExpired = errors.New("Factory.Expires gives the new resource no time to be used")

// createEnded takes in the result of Factory.New. late says that the resource was made
// under a context that has ended, which may have taken the resource with it.
func (p *Pool[T]) createEnded(j *job[T], err error, late bool, now instant) {
	e, outcome, took := j.entry, j.call.Outcome(), now-j.call.Started()
	if !j.made {
		p.capacity.free()
		p.counters.createFailures++
	} else {
		p.counters.created++
		p.counters.createTime.Record(took, 1)
		switch {
		case e.ordered <= p.history.retired:
			p.destroy(e, p.history.reason, now)
		case late:
			p.destroy(e, ReasonLate, now)
		case err != nil:
			p.destroy(e, ReasonLifetime, now)
		default:
			p.admit(j, took, now)
			return
		}
	}
	if j.predecessor != nil {
		j.predecessor.life.SetOrdered(false)
	}
	if !outcome.Canceled && !outcome.Stuck { // or nobody wants it, or the housekeeper has done this
		p.createFailed(j, err, j.made, now)
	}
}

func (p *Pool[T]) admit(j *job[T], took time.Duration, now instant) {
	e := j.entry
	if j.call.Outcome().Outrun && took >= p.pacer.Patience() {
		took, _ = p.pacer.Typical() // it was caught in a stall, which says nothing of the next
	}
	p.capacity.created(took)
	p.pacer.Succeeded(j.attempt, took, p.resources(now))
	create, _ := p.pacer.Typical()
	e.life = lifespan.New(now, p.config.MaxLifetime, j.expires, p.config.MaxUses, create)
	e.item.Init(e, now)
	p.vouch(e, now)
	p.keeper.allowFor(j.expires - now)
	p.keeper.sweepBy(e.life.RenewAt())
	for o := range p.orders.All {
		o.noteCreated(e.ordered, now)
	}
	p.put(e, true, now)
}

// starvation is how long a caller waits for a hand-over while creates fail.
const starvation = 5 * time.Second

// createFailed gives the factory's error to the callers whom nothing else can serve.
// admitted says that New returned a resource, so a limit at the server is not the cause.
func (p *Pool[T]) createFailed(j *job[T], err error, admitted bool, now instant) {
	for o := range p.orders.All {
		o.noteFailed(j.entry.ordered, err)
	}
	switch {
	case j.call.Outcome().Overdue && p.jobs.creates.Overtaken(&j.call):
		return // it tells of the backend as it was long ago
	case admitted:
		p.pacer.Failed(now, err, 0)
	default:
		p.pacer.Failed(now, err, p.resources(now))
	}
	likely, possible := p.prospects(j.call.Started(), now)
	switch {
	case likely || p.config.RetryCreates || p.queue.Len() == 0:
	case possible || !p.nothingExists(now):
		for w := p.queue.Starved(now, starvation); w != nil; w = p.queue.Starved(now, starvation) {
			p.fail(w.Value, createFailed, now)
		}
	case p.pacer.BackingOff(now):
		p.turnAway(now)
	default: // one failure proves little, so the next caller gets an attempt of its own
		p.fail(p.queue.Oldest().Value, createFailed, now)
	}
}

// prospects says whether one of the running creates is likely to succeed, or at least
// may. One has a chance if it has outlasted a failed one that started at failedFrom.
func (p *Pool[T]) prospects(failedFrom, now instant) (likely, possible bool) {
	for c := range p.jobs.creates.All {
		young, outlasted := now-c.Started() < p.pacer.Patience(), c.Started() <= failedFrom
		if c.Job.attempt != pace.Retry && (young || (outlasted && p.jobs.creates.IsExpected(c))) {
			return true, true
		}
		possible = possible || (young && outlasted)
	}
	return false, possible
}

// turnAway gives every waiter the factory's error, and has the pool try again for the next.
func (p *Pool[T]) turnAway(now instant) {
	if p.queue.Len() > 0 && p.capacity.maxSize() > 0 {
		p.failAll(createFailed, now)
		p.queue.Miss()
	}
}

// resources counts the places that are not those of creates.
func (p *Pool[T]) resources(instant) int { return p.capacity.places() - p.jobs.creates.Running() }

// nothingExists reports whether there is no resource that could come back, or whose
// end could make room at the server.
func (p *Pool[T]) nothingExists(instant) bool {
	return p.stock.Len()+p.jobs.liveChecks()+p.jobs.destroys.Live() == 0
}
