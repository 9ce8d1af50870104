package cistern

import (
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/health"
)

// A checker decides which resources may be lent as they are, and has the others
// validated. Its methods need the pool's lock.
type checker[T any] struct {
	pool   *Pool[T]
	health health.Monitor
}

func (k *checker[T]) init(p *Pool[T]) {
	k.pool = p
	k.health.Init(p.config.CheckTimeout, p.config.KeepAlive)
}

// justChecked reports whether e has passed a check lately, and has not been lent since.
func (k *checker[T]) justChecked(e *entry[T], now instant) bool {
	return e.checkedLoans == e.item.Loans() && !k.health.Doubts(&e.health) && now-e.health.CheckedAt() < defaultValidateAfter
}

// serve starts the checks that need callers are waiting for, and returns how many
// of those callers can count on a check or a reset.
func (k *checker[T]) serve(need int, now instant) int {
	p := k.pool
	forCheck, forReset := k.patience(now)
	oldest, _ := p.queue.Tickets()
	checks := &p.jobs.validations
	p.keeper.wakeBy(checks.Age(now, forCheck, oldest))
	p.keeper.wakeBy(p.jobs.resets.Age(now, forReset, oldest))

	for need > checks.Expected() && p.stock.FirstDue() != nil && k.mayCheck(now) {
		k.validate(p.stock.FirstDue().Value, true, now)
	}
	coming := p.jobs.resets.Expected()
	if first := p.queue.Oldest(); first == nil || !k.health.FailingSince(first.Arrived()) {
		if coming += checks.Expected(); checks.Fresh() > 0 {
			coming += p.stock.Resting() // their checks follow
		}
	}
	return coming
}

// patience returns how long a check and a reset are worth waiting for: until a
// create would have been quicker.
func (k *checker[T]) patience(instant) (forCheck, forReset time.Duration) {
	p := k.pool
	create, _ := p.creator.typical()
	forReset = max(create, min(p.config.CheckTimeout/100, 10*time.Millisecond))
	return max(forReset, clock.Times(3, k.health.Typical())), forReset
}

func (k *checker[T]) mayCheck(now instant) bool {
	p := k.pool
	ok, again := k.health.MayCheck(now, p.jobs.validations.Live())
	p.keeper.wakeBy(again)
	return ok
}

// checkIdle starts the background checks that are listed and allowed.
func (k *checker[T]) checkIdle(now instant) {
	p := k.pool
	for it := p.stock.FirstToCheck(); it != nil; it = p.stock.FirstToCheck() {
		ok, again := k.health.MayCheckIdle(now, p.jobs.validations.Live(), p.capacity.places())
		if p.keeper.wakeBy(again); !ok {
			return
		}
		k.validate(it.Value, false, now)
	}
	k.health.NoneListed()
}

// checkPassedOver readies one entry that has missed its turn in rotation because it
// needs a check. So there is at most one such check for each loan.
func (k *checker[T]) checkPassedOver(now instant) {
	p := k.pool
	if it := p.stock.FirstDue(); it != nil && p.config.ValidateAfter != Always && k.mayCheck(now) {
		k.validate(it.Value, false, now)
	}
}

// validate starts a check of e, for the callers in the queue or in the background.
func (k *checker[T]) validate(e *entry[T], forCallers bool, now instant) *job[T] {
	p := k.pool
	j := &job[T]{kind: validating, entry: e, check: k.health.Begin(now, p.jobs.validations.Live())}
	if p.queue.Demand() > 0 {
		patience, _ := k.patience(now)
		p.keeper.wakeBy(clock.Add(now, patience))
	}
	return p.jobs.launch(j, forCallers, now)
}

// ended takes in the result of Factory.Validate or Factory.Reset.
func (k *checker[T]) ended(j *job[T], err error, now instant) {
	p := k.pool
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
		proven := k.health.Passed(j.check, now)
		if proven {
			k.vouch(e, now)
		}
		p.put(e, proven, now)
	case j.kind == resetting:
		p.destroy(e, ReasonResetFailed, now)
	default:
		p.destroy(e, ReasonUnhealthy, now)
		if !outcome.Overdue { // the housekeeper has reported an overdue one
			k.failed(j, now)
		}
	}
	if p.stock.FirstToCheck() == nil { // callers' checks and destroys empty the list too
		k.health.NoneListed()
	}
}

// vouch notes that e is known to be healthy.
func (k *checker[T]) vouch(e *entry[T], now instant) {
	p := k.pool
	k.health.Vouch(&e.health, now)
	e.proven, e.checkedLoans = p.history.next(), e.item.Loans()
	if p.factory.Validate == nil {
		e.item.TrustUntil(Never)
	} else {
		e.item.TrustUntil(clock.Add(now, p.config.ValidateAfter))
	}
}

// failed withdraws the trust in every resource, and may start a round over the idle ones.
func (k *checker[T]) failed(j *job[T], now instant) {
	p := k.pool
	j.tellPing(false, now)
	p.stock.Recall(now) // a claim does not look at the doubts
	if k.health.Failed(j.check, j.call.Outcome().Overdue, j.entry.life.Born(), now) {
		for _, it := range p.stock.Idle(now) {
			p.stock.ListForCheck(it)
		}
	}
}

// distrust has every resource validated before its next loan.
func (k *checker[T]) distrust(now instant) {
	p := k.pool
	if p.factory.Validate != nil {
		p.stock.Recall(now)
		k.health.Discarded()
	}
}

// trusted reports whether e may be lent without a check.
func (k *checker[T]) trusted(e *entry[T], now instant) bool {
	return now < e.item.TrustedUntil() && !k.health.Doubts(&e.health)
}

// keepAliveAt returns when an idle e is due a check.
func (k *checker[T]) keepAliveAt(e *entry[T]) instant {
	p := k.pool
	if p.factory.Validate == nil {
		return Never
	}
	return clock.Add(max(e.health.CheckedAt(), e.item.UsedAt()), p.config.KeepAlive)
}

// refillAt returns the instant before which MinIdle is not to be refilled.
func (k *checker[T]) refillAt() instant { return k.health.RefillAt() }
